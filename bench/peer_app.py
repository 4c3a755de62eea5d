"""What celery-manager needs to start. Runs in its environment, not ours."""

import os
import secrets

from celery import Celery
from celery_manager.api.app import create_app
from celery_manager.auth.users import create_user
from celery_manager.config import CeleryManagerConfig

app = Celery(broker=os.environ["PEER_BROKER_URL"])


def dashboard():
    database_url = os.environ["PEER_DATABASE_URL"]
    config = CeleryManagerConfig(
        app, db_url=database_url, secret_key=secrets.token_hex(), cookie_secure=False
    )
    api, sessions = create_app(config)
    with sessions() as session:
        create_user(session, "bench", "bench-password")
        session.commit()
    return api
