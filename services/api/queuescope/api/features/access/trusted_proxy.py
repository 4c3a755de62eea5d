"""Takes a signing-in proxy's word for who is calling."""

from ipaddress import IPv6Address, ip_address

from aiohttp import web

from queuescope.api.features.access.identities import Person
from queuescope.shared.base.errors import Forbidden
from queuescope.shared.base.masking import storable
from queuescope.shared.base.settings import Settings


def vouched_for(settings: Settings, request: web.Request) -> Person | None:
    """None unless the connection itself comes from a named proxy, and names somebody."""
    if not (settings.trusted_proxies and request.remote):
        return None
    peer = ip_address(request.remote)
    peer = (isinstance(peer, IPv6Address) and peer.ipv4_mapped) or peer
    names = request.headers.getall(settings.trusted_email_header, [])
    if not (any(names) and any(peer in network for network in settings.trusted_proxies)):
        return None
    if len(names) > 1 or "," in names[0]:
        raise Forbidden(f"The proxy must replace {settings.trusted_email_header}, not add to it.")
    listed = request.headers.getall(settings.trusted_groups_header or "", [])
    groups = [storable(group.strip()) for line in listed for group in line.split(",") if group.strip()]
    name = storable(names[0].strip())
    return Person(name=name, email=name, groups=groups)
