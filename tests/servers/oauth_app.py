"""Django REST framework behind django-oauth-toolkit, whose tokens live 6 s. Its argument is a port."""

import sys

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    USE_TZ=True,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    OAUTH2_PROVIDER={"ACCESS_TOKEN_EXPIRE_SECONDS": 6},
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [
            "oauth2_provider.contrib.rest_framework.OAuth2Authentication"
        ],
        "DEFAULT_PERMISSION_CLASSES": ["oauth2_provider.contrib.rest_framework.TokenHasScope"],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    },
)
django.setup()
urlpatterns = []


def serve(port):
    # These can be imported only once Django is set up.
    import waitress
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.db import connection, models
    from django.urls import include, path
    from oauth2_provider.models import Application, RefreshToken
    from rest_framework import generics, pagination, serializers

    class Note(models.Model):
        text = models.TextField()

        class Meta:
            app_label = "site"

    class NoteSerializer(serializers.ModelSerializer):
        class Meta:
            model = Note
            fields = ("id", "text")

    class Pages(pagination.CursorPagination):
        page_size = 7
        ordering = "id"

    class Notes(generics.ListCreateAPIView):
        queryset = Note.objects.all()
        serializer_class = NoteSerializer
        pagination_class = Pages
        required_scopes = ("write",)

    call_command("migrate", verbosity=0)
    with connection.schema_editor() as editor:
        editor.create_model(Note)
    client = {"client_type": "confidential", "hash_client_secret": False}
    Application.objects.create(
        client_id="nightly",
        client_secret="the client's secret",
        authorization_grant_type="client-credentials",
        **client,
    )
    for_a_user = Application.objects.create(
        client_id="on-behalf",
        client_secret="the client's secret",
        authorization_grant_type="authorization-code",
        **client,
    )
    owner = {"user": User.objects.create(username="ada"), "application": for_a_user}
    expired = for_a_user.accesstoken_set.create(
        token="expired", expires="2020-01-01T00:00:00Z", scope="write", user=owner["user"]
    )
    RefreshToken.objects.create(token="the-first-refresh-token", access_token=expired, **owner)

    urlpatterns.extend(
        [path("o/", include("oauth2_provider.urls")), path("notes", Notes.as_view())]
    )
    waitress.serve(get_wsgi_application(), host="127.0.0.1", port=port, threads=1)


serve(int(sys.argv[1]))
