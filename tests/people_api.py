"""Django REST framework with its three paginators and its throttle. Prints its port."""

import sys

import django
import waitress
from django.conf import settings

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}},
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.AnonRateThrottle"],
        "DEFAULT_THROTTLE_RATES": {"anon": "40/second"},
        "PAGE_SIZE": 4,
        "UNAUTHENTICATED_USER": None,
    },
)
django.setup()

# These modules read the settings as they are imported.
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.urls import path
from rest_framework import generics, pagination, serializers


class Person(models.Model):
    email = models.EmailField(unique=True)
    postcode = models.CharField(max_length=10)

    class Meta:
        app_label = "people"
        ordering = ("id",)


class PersonSerializer(serializers.ModelSerializer):
    class Meta:
        model = Person
        fields = "__all__"


class NewestFirst(pagination.CursorPagination):
    ordering = "-id"


def people(paginator):
    return generics.ListCreateAPIView.as_view(
        queryset=Person.objects.all(), serializer_class=PersonSerializer, pagination_class=paginator
    )


urlpatterns = [
    path("numbered/", people(pagination.PageNumberPagination)),
    path("offset/", people(pagination.LimitOffsetPagination)),
    path("cursor/", people(NewestFirst)),
]
with connection.schema_editor() as editor:
    editor.create_model(Person)
server = waitress.create_server(get_wsgi_application(), host="127.0.0.1", port=0, threads=1)
print(server.effective_port, flush=True)
server.run()
