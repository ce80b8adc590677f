"""Adds a member of staff, a country to ship to, and six products in stock."""

import json
import shutil
from pathlib import Path

import plain  # noqa: F401 (it sets Django up)

# isort: split
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.sites.models import Site
from django.contrib.staticfiles import finders
from oscar.apps.address.models import Country
from oscar.apps.catalogue.models import Category, ProductClass
from oscar.apps.partner.models import Partner

secrets = json.loads(Path("site.json").read_text())["secrets"]
User.objects.create_superuser("staff-1", "staff-1@example.test", secrets["staff"])
Site.objects.update(domain="localhost", name="Shop")
Country.objects.create(iso_3166_1_a2="GB", printable_name="United Kingdom", is_shipping_country=True)
settings.MEDIA_ROOT.mkdir()
shutil.copy(finders.find(f"oscar/img/{settings.OSCAR_MISSING_IMAGE_URL}"), settings.MEDIA_ROOT)

kind, category = ProductClass.objects.create(name="Tool"), Category.add_root(name="Garden")
partner = Partner.objects.create(name="Warehouse")
for n in range(1, 7):
    product = kind.products.create(title=f"Spade {n}", upc=f"spade-{n}", description="For digging.")
    product.categories.add(category)
    product.stockrecords.create(partner=partner, partner_sku=product.upc, price=10 + n, num_in_stock=100_000)
