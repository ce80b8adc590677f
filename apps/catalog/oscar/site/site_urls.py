"""Oscar's routes, at the root."""

from django.apps import apps
from django.urls import include, path

shop_routes, *_ = apps.get_app_config("oscar").urls
urlpatterns = [path("i18n/", include("django.conf.urls.i18n")), path("", include(shop_routes))]
