"""An article with a picture, and a form that sends mail."""

from django.db import models
from modelcluster.fields import ParentalKey
from wagtail.contrib.forms.models import AbstractEmailForm, AbstractFormField
from wagtail.fields import RichTextField
from wagtail.models import Page
from wagtail.search import index


class Article(Page):
    body = RichTextField(blank=True)
    picture = models.ForeignKey("wagtailimages.Image", models.SET_NULL, "+", null=True, blank=True)

    content_panels = (*Page.content_panels, "body", "picture")
    search_fields = (*Page.search_fields, index.SearchField("body"))


class Contact(AbstractEmailForm):
    pass


class ContactField(AbstractFormField):
    page = ParentalKey(Contact, on_delete=models.CASCADE, related_name="form_fields")
