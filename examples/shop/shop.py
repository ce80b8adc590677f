"""A checkout service. The import of RecordMiddleware and the last line are all that recording needs."""

from rewound.effects.asgi import RecordMiddleware  # isort: skip

import hashlib
import os
import secrets
import smtplib
import uuid
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from email.message import EmailMessage

import httpx
import redis
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, PositiveInt
from sqlalchemy import DateTime, ForeignKey, create_engine, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from rewound.limiter import Limiter

TAX = Decimal("0.075")
PRICES = {"tea": 450, "mug": 1200, "kettle": 3999, "spoon": 200}

engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///shop.db?timeout=60"), pool_pre_ping=True)
Session = sessionmaker(engine, expire_on_commit=False)
payments = httpx.Client(base_url=os.environ.get("PAYMENTS_URL", "http://127.0.0.1:8081"), timeout=60)
sales = redis.Redis.from_url(os.environ["REDIS_URL"]) if os.environ.get("REDIS_URL") else None
limiter = Limiter(os.environ.get("SHOP_LIMIT", "gcra 1000/1s burst=1000"), name="api")


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"
    sku: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]


class Customer(Base):
    __tablename__ = "customers"
    email: Mapped[str] = mapped_column(primary_key=True)
    password_hash: Mapped[str]


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    reference: Mapped[uuid.UUID] = mapped_column(default=uuid.uuid4)
    customer: Mapped[str]
    sku: Mapped[str] = mapped_column(ForeignKey("products.sku"))
    quantity: Mapped[int]
    cents: Mapped[int]
    charge: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(DateTime(timezone=True), default=lambda: datetime.now(UTC))


class SignUp(BaseModel):
    email: str
    password: str


class Cart(BaseModel):
    customer: str
    sku: str
    quantity: PositiveInt
    card: str


Base.metadata.create_all(engine)
with Session.begin() as stocking:
    if not stocking.scalars(select(Product)).all():
        stocking.add_all(Product(sku=sku, cents=cents) for sku, cents in PRICES.items())

api = FastAPI()


@api.post("/customers", status_code=201)
def sign_up(form: SignUp):
    salt = secrets.token_bytes(16)
    digest = hashlib.scrypt(form.password.encode(), salt=salt, n=2**14, r=8, p=1)
    try:
        with Session.begin() as session:
            session.add(Customer(email=form.email, password_hash=f"{salt.hex()}:{digest.hex()}"))
    except IntegrityError:
        raise HTTPException(409, "this address has an account") from None
    return {"email": form.email}


@api.post("/checkout", status_code=201)
def checkout(cart: Cart):
    decision = limiter.check(cart.customer)
    if not decision.allowed:
        raise HTTPException(429, "too many orders")
    with Session() as session:
        product = session.get(Product, cart.sku)
        if product is None:
            raise HTTPException(404, "no such product")
        cents = int((product.cents * cart.quantity * (1 + TAX)).quantize(1, ROUND_HALF_UP))
        charge_id = charge(cart.card, cents)
        order = Order(
            customer=cart.customer, sku=cart.sku, quantity=cart.quantity, cents=cents, charge=charge_id
        )
        session.add(order)
        session.commit()
    if sales:
        sales.pipeline().incrby(f"sold:{cart.sku}", cart.quantity).incrby("revenue", cents).execute()
    send_receipt(cart.customer, cents)
    return {"order": order.id, "reference": order.reference, "cents": cents, "created_at": order.created_at}


def charge(card: str, cents: int) -> str:
    response = payments.post("/charges", json={"card": card, "cents": cents})
    if response.status_code == 402:
        raise HTTPException(402, "the card was declined")
    return response.raise_for_status().json()["id"]


def send_receipt(address: str, cents: int) -> None:
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "orders@shop.test", address, "Your receipt"
    mail.set_content(f"Thank you. We charged ${cents / 100:.2f}.")
    with smtplib.SMTP(os.environ.get("SMTP_SERVER", "127.0.0.1:8025"), local_hostname="shop.test") as smtp:
        smtp.send_message(mail)


app = RecordMiddleware(api, os.environ.get("RECORDINGS", "recordings"))
