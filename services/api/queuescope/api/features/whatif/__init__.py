"""Replays a queue's recorded runs through a model of Celery's prefetching. Start at `predict.predict`."""
