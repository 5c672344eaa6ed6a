import pytest

from trainprobe_client import ClientError
from trainprobe_common.credentials import Credentials, find_credentials, save_credentials


def test_a_saved_token_goes_only_to_its_own_server(monkeypatch):
    saved = Credentials("http://127.0.0.1:1", "saved")
    save_credentials(saved)
    assert find_credentials() == saved
    monkeypatch.setenv("TRAINPROBE_URL", "http://127.0.0.1:2/")
    with pytest.raises(ClientError, match=r"no token for http://127\.0\.0\.1:2"):
        find_credentials()
    monkeypatch.setenv("TRAINPROBE_TOKEN", "given\n")
    assert find_credentials() == ("http://127.0.0.1:2", "given")


def test_with_no_server_the_error_says_how_to_get_one():
    with pytest.raises(ClientError, match="trainprobe up"):
        find_credentials()
