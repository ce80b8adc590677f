"""Staff add a product, and a customer signs up, buys, reviews and looks after the account."""

from apps.browser import Browser, find
from apps.journeys import Visit
from apps.uploads import png

SPADE, OTHER_SPADE = "/catalogue/spade-1_1/", "/catalogue/spade-2_2/"
SHOP_PAGES = (
    "/catalogue/",
    "/catalogue/category/garden_1/",
    SPADE,
    "/search/?q=spade",
    "/offers/",
    "/basket/",
)


def browse(visit: Visit) -> None:
    customer = visit.browser("customer")
    customer.get("/", 302)
    for url in SHOP_PAGES:
        customer.get(url)
    customer.get("/catalogue/old-name_1/", 301)
    customer.get("/catalogue/nothing_999999/", 404)
    customer.get("/accounts/profile/", 302, has="/accounts/login/")
    customer.post("/basket/add/1/", 403, data={"quantity": 1})


def add_product(visit: Visit) -> None:
    staff, number = visit.browser("staff"), visit.number
    _log_in(staff, "staff-1@example.test", visit.secrets["staff"])
    staff.get("/dashboard/")
    page = staff.get("/dashboard/catalogue/products/create/tool/")
    staff.submit(page, {"title": ""}, 200, has="required")
    stock = {"partner": 1, "partner_sku": f"rake-{number}", "price": "24.50", "num_in_stock": 5}
    fields = {"title": f"Rake {number}", "upc": f"rake-{number}", "productcategory_set-0-category": 1}
    fields |= {f"stockrecords-0-{name}": value for name, value in stock.items()}
    picture = {"images-0-original": (f"rake-{number}.png", png(number))}
    listing = staff.follow(staff.submit(page, fields, 302, files=picture))
    visit.notes["rake"] = find(listing, rf'"(/catalogue/rake-{number}_\d+/)"')


def sign_up(visit: Visit) -> None:
    customer, password = visit.browser("customer"), visit.secrets["customer"]
    page, fields = customer.get("/accounts/register/"), {"email": _address(visit), "password1": password}
    customer.submit(page, fields | {"password2": "another"}, 200)
    customer.follow(customer.submit(page, fields | {"password2": password}, 302), has=_address(visit))
    visit.mailbox.read(_address(visit), "registering")
    customer.get("/dashboard/", 403)


def buy(visit: Visit) -> None:
    customer = visit.browser("customer")
    for product in (SPADE, visit.notes["rake"]):
        customer.submit(customer.get(product), {}, 302, action="/basket/add/")
    basket = customer.get("/basket/", has="24.50")
    customer.submit(basket, {"form-0-quantity": 3}, 302)
    customer.follow(customer.submit(basket, {"code": "NOTHING"}, 302), has="NOTHING")
    page = customer.follow(customer.get("/checkout/", 302))
    fields = {
        "first_name": "Customer",
        "last_name": str(visit.number),
        "line1": "1 Test Road",
        "line4": "Test",
    }
    customer.submit(page, fields | {"postcode": "?"}, 200)
    methods = customer.submit(page, fields | {"postcode": "ZZ1 1ZZ"}, 302)
    customer.follow(customer.follow(customer.follow(methods, 302), 302))
    placed = customer.submit(customer.get("/checkout/preview/"), {"action": "place_order"}, 302)
    customer.follow(placed, has="57.50")
    visit.notes["order"] = order = visit.mailbox.read(_address(visit), r"order (\d+)")
    customer.get("/accounts/orders/", has=order)
    customer.get(f"/accounts/orders/{order}/")


def review(visit: Visit) -> None:
    customer = visit.browser("customer")
    fields = {"title": f"Review {visit.number}", "score": 4, "body": "It digs."}
    customer.follow(customer.submit(customer.get(f"{SPADE}reviews/add/"), fields, 302))
    customer.submit(customer.get(OTHER_SPADE), {}, 302, action="/wishlists/")
    customer.get("/accounts/wishlists/")


def fulfil(visit: Visit) -> None:
    staff, order = visit.browser("staff"), visit.notes["order"]
    staff.get("/dashboard/orders/", has=order)
    page = staff.get(f"/dashboard/orders/{order}/")
    staff.follow(staff.submit(page, {"new_status": "Sent", "order_action": "change_order_status"}, 302))
    staff.get("/dashboard/reports/?report_type=order_report&download=on", has=order)
    for url in ("/dashboard/users/", "/dashboard/reviews/", "/dashboard/"):
        staff.get(url)


def change_password(visit: Visit) -> None:
    customer, (old, new) = visit.browser("customer"), map(visit.secrets.get, ("customer", "customer_changed"))
    fields = {"old_password": old, "new_password1": new, "new_password2": new}
    customer.submit(customer.get("/accounts/change-password/"), fields, 302)
    customer.get("/accounts/logout/", 302)
    fields = {"login-username": _address(visit), "login-password": old, "login_submit": "1"}
    customer.submit(customer.get("/accounts/login/"), fields, 200)


def reset_password(visit: Visit) -> None:
    customer, new = visit.browser("customer"), visit.secrets["customer_reset"]
    link = visit.mailbox.read(_address(visit), r"/password-reset/confirm/\S+")
    page = customer.follow(customer.get(link, 302))
    customer.submit(page, {"new_password1": new, "new_password2": new}, 302)
    _log_in(customer, _address(visit), new)


def return_to_warm_pages(visit: Visit) -> None:
    for url in (*SHOP_PAGES, "/accounts/profile/", "/accounts/addresses/", "/accounts/emails/"):
        visit.browser("customer").get(url)


def _address(visit: Visit) -> str:
    return f"customer-{visit.number}@example.test"


def _log_in(browser: Browser, address: str, password: str) -> None:
    fields = {"login-username": address, "login-password": password, "login_submit": "1"}
    browser.submit(browser.get("/accounts/login/"), fields, 302)


JOURNEY = (
    browse,
    add_product,
    sign_up,
    buy,
    review,
    fulfil,
    change_password,
    reset_password,
    return_to_warm_pages,
)
