"""Writes access.log: two hours of made-up traffic to a small shop, in nginx's combined format."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

START = datetime(2026, 3, 2, 9, tzinfo=UTC)
rng = Random(7)
requests = []


def request(second, client, line, agent):
    requests.append((second, client, line, agent))


for visitor in range(150):
    second = rng.triangular(0, 6800, 4200)
    client = f"198.51.100.{visitor + 1}"
    if rng.random() < 0.3:
        request(second, client, "POST /login", "Mozilla/5.0")
    for _ in range(rng.randint(1, 4)):
        second += rng.uniform(4, 90)
        request(second, client, f"GET /products/{rng.randint(1, 60)}", "Mozilla/5.0")
        for image in range(rng.choice([1, 2, 3, 4, 4, 24] if visitor % 25 == 0 else [1, 2, 3])):
            request(second + rng.random(), client, f"GET /static/{image}.jpg", "Mozilla/5.0")
for second in range(0, 7200, 20):
    request(second, "192.0.2.10", "GET /api/stock", "partner-sync/2.1")
for hour in (1800, 5400):
    for order in range(45):
        request(hour + order / 5, "192.0.2.10", f"GET /api/orders/{order}", "partner-sync/2.1")
for page in range(600):
    request(3000 + page * 0.6, "203.0.113.7", f"GET /products/{page % 60 + 1}", "crawler/0.9")
for guess in range(240):
    request(6000 + guess * 0.5, "203.0.113.66", "POST /login", "python-requests/2.32")

with Path(__file__).with_name("access.log").open("w", newline="\n") as log:
    for second, client, line, agent in sorted(requests):
        time = (START + timedelta(seconds=second)).strftime("%d/%b/%Y:%H:%M:%S %z")
        status = 401 if client == "203.0.113.66" else 200
        log.write(
            f'{client} - - [{time}] "{line} HTTP/1.1" {status} {rng.randint(200, 9000)} "-" "{agent}"\n'
        )
