import pytest

from queuescope.shared.base.masking import CUT_MARK, displayable, mask_secrets, mask_url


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
