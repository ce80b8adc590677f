"""Vendors' own clients, against servers on loopback with dummy credentials."""

import os
import subprocess
import sys

import pytest

from tests.effects.support import recordings_in, replay_cli, text_on_disk, write_app
from tests.support import free_port, serving

CHAT = """
    import asyncio, os, ssl
    import openai
    from rewound.effects import Recorder, recorded

    TRUST = ssl.create_default_context(cafile=os.environ["AUTHORITY"])
    OPTIONS = {"base_url": os.environ["API"], "api_key": os.environ["KEY"]}
    client = openai.OpenAI(http_client=openai.DefaultHttpxClient(verify=TRUST), **OPTIONS)
    async_client = openai.AsyncOpenAI(http_client=openai.DefaultAsyncHttpxClient(verify=TRUST), **OPTIONS)

    def asking(question):
        return {"model": "m", "messages": [{"role": "user", "content": question}], "max_tokens": 9, "stream": True}

    @recorded
    def ask(question):
        return [chunk.choices[0].delta.content for chunk in client.chat.completions.create(**asking(question))]

    @recorded
    async def ask_async(question):
        stream = await async_client.chat.completions.create(**asking(question))
        return [chunk.choices[0].delta.content async for chunk in stream]

    if __name__ == "__main__":
        with Recorder("recordings"):
            ask("cold"), ask("warm"), asyncio.run(ask_async("async"))
"""

STORAGE = """
    import gzip, io, os, tempfile
    from pathlib import Path
    import boto3
    from botocore.config import Config
    from botocore.exceptions import ClientError
    from rewound.effects import Recorder, recorded

    session = boto3.Session("dummy-id", os.environ["KEY"], os.environ["KEY"] + "-session", "us-east-1")
    OPTIONS = {"endpoint_url": os.environ["API"], "verify": os.environ["AUTHORITY"], "config": Config(proxies={})}
    s3, dynamodb = session.client("s3", **OPTIONS), session.resource("dynamodb", **OPTIONS)
    sts = session.client("sts", **OPTIONS)
    GRANT = b'{"token": "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZGEifQ.planted0signature0of0some0length"}'

    @recorded
    def files(name):
        s3.put_object(Bucket="files", Key=name, Body=b"\\xff" + name.encode())
        s3.upload_fileobj(io.BytesIO(b"managed"), "files", "managed")
        try:
            s3.get_object(Bucket="files", Key="absent")
        except ClientError as error:
            missing = error.response["Error"]["Code"]
        bodies = [s3.get_object(Bucket="files", Key=key)["Body"].read() for key in (name, "grant", "packed")]
        listed = [found["Key"] for found in s3.list_objects_v2(Bucket="files")["Contents"]]
        return missing, bodies[:2], gzip.decompress(bodies[2]), listed

    @recorded
    def rows(name):
        table = dynamodb.Table("users")
        table.put_item(Item={"id": name, "cents": 500})
        return table.get_item(Key={"id": name})["Item"], table.get_item(Key={"id": "root"})["Item"]

    @recorded
    def role():
        arn = "arn:aws:iam::123456789012:role/reader"
        granted = sts.assume_role(RoleArn=arn, RoleSessionName="test")["Credentials"]
        Path(tempfile.gettempdir(), "granted").write_text(f"{granted['SecretAccessKey']} {granted['SessionToken']}")

    if __name__ == "__main__":
        s3.create_bucket(Bucket="files")
        s3.put_object(Bucket="files", Key="grant", Body=GRANT)
        s3.put_object(Bucket="files", Key="packed", Body=gzip.compress(b"packed" * 9), ContentEncoding="gzip")
        dynamodb.create_table(
            TableName="users",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        ).put_item(Item={"id": "root", "password": "planted-7Hq2xLp9"})
        with Recorder("recordings"):
            files("ada"), rows("ada"), files("grace"), role()
"""


@pytest.fixture
def env(server):
    return {
        "AUTHORITY": server.authority,
        "KEY": "planted-dummy-key",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def record_app(folder, source, env):
    write_app(folder, source)
    subprocess.run([sys.executable, "app.py"], cwd=folder, env=env, check=True)
    assert "planted" not in text_on_disk(folder)


def verdicts(folder, env):
    _, report = replay_cli(folder, "recordings", "--app", "app", env=env | {"KEY": "another-dummy-key"})
    assert report["guard"] == "kernel"
    assert all(found["suppression_claim"] for found in report["recordings"]), report
    return [found["verdict"] for found in report["recordings"]], report


def test_openai_streams_an_answer_and_replays_it(server, env, tmp_path):
    env["API"] = f"{server.https}/v1"
    record_app(tmp_path, CHAT, env)
    answers = [recording.outcome.returned for recording in recordings_in(tmp_path / "recordings")]
    assert answers == [["Hel", "lo ", "Zoë"]] * 3
    found, report = verdicts(tmp_path, env)
    assert found == ["matched"] * 3, report


def test_boto3_replays_signed_requests_and_a_get_turned_delete_is_caught(server, env, tmp_path):
    port = free_port()
    env["API"] = f"https://localhost:{port}"
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with serving(
        [*moto, "-c", server.certificate, "-k", server.certificate], port, env=env, stderr=subprocess.DEVNULL
    ):
        record_app(tmp_path, STORAGE, env | {"TMPDIR": str(tmp_path)})
    assert not [
        secret for secret in (tmp_path / "granted").read_text().split() if secret in text_on_disk(tmp_path)
    ]
    found, report = verdicts(tmp_path, env)
    assert found == ["matched"] * 4, report
    write_app(tmp_path, STORAGE.replace("return table.get_item", "return table.delete_item"))
    assert verdicts(tmp_path, env)[0] == ["matched", "diverged", "matched", "matched"]
