import pytest

from queuescope.shared.base.masking import CUT_MARK, MASK, displayable, mask_secrets, mask_url


@pytest.mark.parametrize(
    "text",
    [
        "{'password': 'hunter2', 'page': 1}",
        '{"API_KEY":"hunter2", "page": 1}',
        "{'db_passwd': b'it\\'s hunter2', 'page': 1}",
        "{'credentials': {'user': 'a', 'k': ['}', 'hunter2']}, 'page': 1}",
        "{'auth': ('me', 'hunter2'), 'page': 1}",
        "{'secret': SecretStr('hunter2'), 'page': 1}",
        "Login(token=hunter2, page=1)",
        "page 1\nAuthorization: Bearer hunter2",
        "https://x.test/?access_token=hunter2&page=1",
        "('redis://:hunter2@host/0', 'page')",
        "page amqp://me:p@ss/hunter2@host",
        '\'{\\"password\\": \\"hunter2\\", \\"page\\": 1}\'',
        "{'page': 1, 'token': 'hunter2...",
        "('page', 'postgresql://me:hunter2...",
        "[('Authorization', 'Bearer hunter2'), ('Accept', 'page')]",
        "[(b'cookie', b'a=hunter2'), (b'accept', b'page')]",
        '[["X-Api-Key", "hunter2"], ["page", 1]]',
        "('page', 'DB_PASSWORD', 'hunter2', 3)",
        "('Bearer hunter2', 'page')",
        "('Basic hunter2Zm9v==', 'page')",
        "Cookie: a=1; b=hunter2\npage",
        "[{'name': 'DB_PASSWORD', 'value': 'hunter2'}, {'name': 'MODE', 'value': 'page'}]",
        "[{'value': 'page', 'name': 'MODE'}, {'value': 'hunter2', 'name': 'DB_PASSWORD'}]",
        '{"Name": "/prod/db/password", "Type": "SecureString", "Value": "hunter2"} page',
        "{'ParameterKey': 'DbPassword', 'ParameterValue': 'hunter2'} page",
        "EnvVar(name='API_TOKEN', value='hunter2'), page",
        '<add key="password" value="hunter2"/><page/>',
        "('mysqldump --password hunter2 page',)",
        "(['deploy', '--api-key', 'hunter2', 'page'],)",
        "curl -u me:hunter2 page",
        "['curl', '--user', 'me:hunter2', 'page']",
        "ALTER ROLE page PASSWORD 'hunter2'",
        "<login><password>hunter2</password><page/></login>",
        '<wsse:Password Type="text"><![CDATA[a<hunter2]]></wsse:Password><page/>',
        "https://hunter2@git.test/page",
        "https://hunter2hunter2:x-oauth-basic@git.test/page",
        "redis://default:hunter2hunter2hunter2@page",
        "https://hooks.slack.com/services/T0/B0/hunter2 page",
        "https://b.test/page?X-Amz-Signature=hunter2&X-Amz-Expires=60",
        "https://b.test/?sv=1&sig=hunter2&page=1",
        "https://b.test/?key=hunter2&page=1",
        "next=%2F%3Fpassword%3Dhunter2 page",
        "AccountName=a;AccountKey=hunter2+/==;EndpointSuffix=page",
        "password=a;hunter2 page",
        "{'jwt': 'hunter2', 'page': 1}",
        "{'stripe_key': 'hunter2', 'sendgridKey': 'hunter2', 'page': 1}",
        "{'tokens': ['hunter2'], 'sessionid': 'hunter2', 'session_id': 'hunter2', 'page': 1}",
        "İİİ API key: hunter2 page",
        "os.environ['SECRET'] = 'hunter2' # page",
        "('-----BEGIN RSA PRIVATE KEY-----\\nProc-Type: 4\\nhunter2\\n-----END RSA PRIVATE KEY-----', 'page')",
        "page -----BEGIN PGP PRIVATE KEY BLOCK-----\nhunter2...",
        "('eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.hunter2', 'page')",
        *(
            f"('page\\n{prefix}hunter2{'a' * 30}', '{prefix}hunter2{'a' * 30}')"
            for prefix in (
                "sk_live_",
                "whsec_",
                "ghp_",
                "github_pat_",
                "glpat-",
                "xoxb-",
                "AIza",
                "sk-",
                "hf_",
            )
        ),
        "('SG.hunter2aaaaaaaaaaaaaaa.hunter2', 'page')",
    ],
)
def test_secrets_are_masked_and_the_rest_is_kept(text):
    assert "hunter2" not in mask_secrets(text)
    assert "page" in mask_secrets(text)


@pytest.mark.parametrize(
    "text",
    [
        "{'author': 'Ann', 'compass': 3}",
        "http://host:8080/a?b=c",
        "http://host:8080/u/ann@x.test",
        "{'key': 1}",
        "tokens_used=42",
        "{'max_tokens': 100, 'tokens': 7, 'token_count': '3', 'tokenizer': 'bert', 'password': None}",
        "{'cache_key': 'a', 'routing_key': 'b', 's3_key': 'c', 'idempotencyKey': 'd', 'monkey': 'e'}",
        "{'fields': ['email', 'password', 'name']}",
        "{'signature': {'task': 'add'}}",
        "('reset-password', 42)",
        "[{'value': 'a', 'name': 'MODE'}, {'name': 'DB_PASSWORD'}, {'name': 'X', 'value': 'b'}]",
        "The token expired, and the bearer of bad news needs Basic training.",
        "ssh://git@git.test/a https://x.test?to=ann@x.test",
        "--password --verbose task-0123456789abcdef0123456789",
        "-----BEGIN PUBLIC KEY-----\nabc",
    ],
)
def test_harmless_text_is_unchanged(text):
    assert mask_secrets(text) == text


def test_a_secret_at_the_cut_is_still_masked():
    shown = displayable("x" * 1_970 + " redis://me:hunter2hunter2hunter2hunter2@host")
    assert "hunter" not in shown and shown.endswith(CUT_MARK)


def test_each_url_of_a_list_is_masked():
    assert (
        mask_url("sentinel://:a b/#;@h1;sentinel://u:x@h2:1/0")
        == "sentinel://:********@h1;sentinel://u:********@h2:1/0"
    )


def test_masking_twice_changes_nothing_more():
    once = mask_secrets("{'token': 'a', 'u': 'https://a@h'} --password a <secret>a</secret> Bearer a1")
    assert once == "{'token': '#', 'u': 'https://#@h'} --password # <secret>#</secret> Bearer #".replace(
        "#", MASK
    )
    assert mask_secrets(once) == once
