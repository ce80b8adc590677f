"""Adds an administrator, ten articles and a contact form."""

import json
from pathlib import Path

import plain  # noqa: F401 (it sets Django up)

# isort: split
from articles.models import Article, Contact, ContactField
from django.contrib.auth.models import User
from home.models import HomePage

secrets = json.loads(Path("site.json").read_text())["secrets"]
User.objects.create_superuser("admin-1", "admin-1@example.test", secrets["admin"])

home = HomePage.objects.get()
contact = Contact(title="Contact", to_address="desk@example.test", subject="A message")
contact.form_fields = [
    ContactField(label="Address", field_type="email"),
    ContactField(label="Message", field_type="multiline"),
]
articles = [Article(title=f"Article {n}", body=f"<p>Notes on garden bed {n}.</p>") for n in range(1, 11)]
for page in (contact, *articles):
    home.add_child(instance=page).save_revision().publish()
