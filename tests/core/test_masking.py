import pytest

from tf_perfhooks.core.masking import is_secret, mask, mask_arguments, mask_text


@pytest.mark.parametrize(
    "name",
    [
        *("password", "DB_PASS", "AWS_SECRET_ACCESS_KEY", "--wandb-api-key", "apiKey", "HF_TOKEN", "token"),
        *("accessToken", "wandb_key", "Authorization", "HOROVOD_SECRET_KEY", "use_auth_token"),
    ],
)
def test_secret_names(name):
    assert is_secret(name)


@pytest.mark.parametrize(
    "name",
    [
        *("max_tokens", "tokenizer", "eos_token", "pad_token_id", "tokens_per_second", "time_per_token"),
        *("key", "label_key", "author", "backward_passes", "signature", "launch_token", ""),
    ],
)
def test_everyday_names_are_no_secrets(name):
    assert not is_secret(name)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("https://me:p@ss@host/data", "https://***@host/data"),
        ("https://host/a?X-Amz-Signature=abc&n=1&sig=d", "https://host/a?X-Amz-Signature=***&n=1&sig=***"),
        ("run --api-key abc --max-tokens 5", "run --api-key *** --max-tokens 5"),
        ("Config(password='a b', lr=1)", "Config(password=***, lr=1)"),
        ('{"hf_token": "abc"}', '{"hf_token": ***}'),
        ("Authorization: Bearer abc", "Authorization: ***"),
        ("https://host/a@b", "https://host/a@b"),
    ],
)
def test_text(text, masked):
    assert mask_text(text) == mask_text(masked) == masked


def test_case_25_a_command_line():
    words = [
        "--wandb-api-key=a b",
        "--password",
        "-x",
        "--max_tokens=5",
        "--auth",
        "--url=s3://u:p@h?token=t",
    ]
    assert mask_arguments(words) == [
        *("--wandb-api-key=***", "--password", "***", "--max_tokens=5", "--auth"),
        "--url=s3://***@h?token=***",
    ]
    assert mask_arguments(["https://u:p@h/?token=t"]) == ["https://***@h/?token=***"]


def test_values_at_any_depth_but_not_switches_or_measurements():
    kept = {"use_auth": True, "api_key": None, "loss_token": 0.5}
    assert mask({"db": [{"password": 1234}], **kept}) == {"db": [{"password": "***"}], **kept}
