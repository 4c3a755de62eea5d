import random

from pamqp import commands, frame
from pamqp.body import ContentBody
from pamqp.header import ContentHeader
from pamqp.heartbeat import Heartbeat

from queuescope.shared.brokers.rabbitmq.event_deliveries import FrameSplitter


def test_deliveries_are_split_from_other_frames_wherever_a_read_ends():
    bodies = [b"", b"one frame", b"x" * 250]
    properties = commands.Basic.Properties("application/json", headers={"compression": "zlib"})
    others = [frame.marshal(Heartbeat(), 0), frame.marshal(commands.Queue.DeclareOk("q", 1, 1), 1)]
    stream = b""
    for tag, body in enumerate(bodies, 1):
        frames = [
            commands.Basic.Deliver("consumer", tag, False, "celeryev", "k"),
            ContentHeader(0, len(body), properties),
        ]
        frames += [ContentBody(body[start : start + 100]) for start in range(0, len(body), 100)]
        stream += others[0].join(frame.marshal(each, 1) for each in frames) + others[1]

    chance = random.Random(4)
    for longest_read in (1, 7, 50, len(stream)):
        delivered, passed_on = [], []
        splitter = FrameSplitter(lambda *delivery, into=delivered: into.append(delivery), passed_on.append)
        position = 0
        while position < len(stream):
            splitter.feed(stream[position : (position := position + chance.randint(1, longest_read))])
        assert delivered == [(tag, body, "application/json", "zlib") for tag, body in enumerate(bodies, 1)]
        assert (passed_on.count(others[1]), set(passed_on)) == (3, set(others))
