"""smtplib against a real server."""

import smtplib
import ssl
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from itertools import count

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from tests.effects.adapters.contract import AdapterContract
from tests.effects.servers import smtp_server
from tests.effects.support import assert_matches, findings, record, replay, text_on_disk
from tests.support import free_port

PASSWORD = "planted-Ml6v2Zc8"
serial = count()


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def mailbox(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    with smtp_server(tls_context=context, authenticator=check) as mailbox:
        yield mailbox


def mail(text="Thank you", to="ada@example.test", subject="Réçu", attached=b"\xff\x00", cte=None):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "shop@example.test", to, subject
    message["Date"], message["Message-ID"] = formatdate(next(serial)), f"<{next(serial)}@example.test>"
    message.set_content(text, cte=cte)
    message.add_attachment(attached, "application", "pdf", filename="réçu.pdf")
    message.set_boundary(f"boundary-{next(serial)}")
    return message


class User:
    read = None

    def __init__(self, mailbox):
        self.mailbox = mailbox

    def send(self, message):
        with smtplib.SMTP("127.0.0.1", self.mailbox.port, "shop.test") as smtp:
            return smtp.send_message(message)

    def write(self, value):
        return self.send(mail(value))

    def fail(self):
        self.send(mail(to="nobody@refused.test"))

    def write_secret(self, secret):
        return self.send(mail(f"Open https://shop.test/reset?token={secret} today", cte="base64"))

    def witnessed(self):
        return len(self.mailbox.mails)


class StepUser(User):
    def send(self, message):
        with smtplib.SMTP("127.0.0.1", self.mailbox.port, "shop.test") as smtp:
            smtp.ehlo()
            replies = [smtp.mail(message["From"]), *map(smtp.rcpt, message["To"].split(", "))]
            return [*replies, smtp.data(message.as_bytes(policy=SMTP))]


class TestSmtp(AdapterContract):
    @pytest.fixture(params=[User, StepUser])
    def subject(self, request, mailbox):
        return request.param(mailbox)


@pytest.mark.parametrize(
    "change", [{"to": "bob@example.test"}, {"subject": "Reçu"}, {"attached": b"\xfe\x00"}]
)
def test_a_changed_mail_is_caught(mailbox, tmp_path, change):
    recording = record(tmp_path, lambda: User(mailbox).send(mail()))
    assert findings(recording, lambda: User(mailbox).send(mail(**change))) == ["answer-missing"]


def test_a_warm_connection_and_another_transfer_encoding_are_no_difference(mailbox, tmp_path):
    to = "zoë@example.test, nobody@refused.test"
    with smtplib.SMTP("127.0.0.1", mailbox.port, "shop.test") as smtp:
        smtp.ehlo()
        recording = record(tmp_path, lambda: smtp.send_message(mail("é", to)))
        assert list(assert_matches(recording, lambda: smtp.send_message(mail("é", to))).outcome) == [
            "nobody@refused.test"
        ]
    assert_matches(recording, lambda: User(mailbox).send(mail("é", to, cte="base64")))


@pytest.mark.parametrize("password", [PASSWORD, "planted-wrong"])
def test_tls_and_a_login_replay_and_leave_no_password(mailbox, authority, tmp_path, password):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)

    def body():
        smtp = smtplib.SMTP("127.0.0.1", mailbox.port, "shop.test")
        try:
            smtp.ehlo()
            assert smtp.has_extn("starttls")
            smtp.starttls(context=context)
            smtp.login("shop", password)
            return smtp.sendmail("shop@example.test", "ada@example.test", "Subject: Hi\n\nHello")
        except smtplib.SMTPAuthenticationError as error:
            return error.smtp_code
        finally:
            smtp.quit()

    assert assert_matches(record(tmp_path, body), body).outcome == ({} if password == PASSWORD else 535)
    assert "planted" not in text_on_disk(tmp_path)


def test_a_server_that_was_down_is_down_in_the_replay(tmp_path):
    port = free_port()

    def body():
        smtplib.SMTP_SSL("127.0.0.1", port, "shop.test")

    assert_matches(record(tmp_path, body, raises=ConnectionRefusedError), body)


def test_a_mail_sent_command_by_command_equals_the_same_one_sent_whole(mailbox, tmp_path):
    def sending(user, to="ada@example.test, nobody@refused.test"):
        return lambda: user(mailbox).send(mail(to=to))

    steps, whole = (record(tmp_path, sending(user)) for user in (StepUser, User))
    assert [(call.key, call.answer) for call in steps.calls] == [
        (call.key, call.answer) for call in whole.calls
    ]
    assert [code for code, _ in assert_matches(steps, sending(StepUser)).outcome] == [250, 250, 550, 250]
    assert findings(steps, sending(StepUser, "bob@example.test")) == ["answer-missing"]


def test_another_command_is_named(mailbox, tmp_path):
    def body():
        with smtplib.SMTP("127.0.0.1", mailbox.port, "shop.test") as smtp:
            smtp.verify("ada")

    assert "SMTP command" in record(tmp_path, body).incomplete[0]
    assert findings(record(tmp_path, lambda: None), body) == ["recording-incomplete"]


def test_replies_come_back_and_a_mail_moved_behind_quit_is_caught(tmp_path):
    def body(late=False):
        smtp = smtplib.SMTP("127.0.0.1", mailbox.port)
        steps = [lambda: smtp.send_message(mail()), smtp.quit]
        return [step() for step in (reversed(steps) if late else steps)]

    with smtp_server() as mailbox:
        recording = record(tmp_path, lambda: body())
    assert assert_matches(recording, lambda: body()).outcome == [{}, (221, b"Bye")]
    assert replay(recording, lambda: body(late=True)).ending.raised["$error"].endswith("Disconnected")


def test_a_dropped_starttls_or_login_is_caught_on_the_same_host(mailbox, authority, tmp_path):
    def sending(*steps, host="127.0.0.1"):
        def body():
            with smtplib.SMTP(host, mailbox.port) as smtp:
                if "tls" in steps:
                    smtp.starttls(context=context)
                if "login" in steps:
                    smtp.login("shop", PASSWORD)
                smtp.send_message(mail())

        return body

    authority.configure_trust(context := ssl.create_default_context())
    recording = record(tmp_path, sending("tls", "login"))
    assert_matches(recording, sending(host="localhost"))
    assert findings(recording, sending("login")) == findings(recording, sending("tls")) == ["answer-missing"]
