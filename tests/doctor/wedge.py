"""For `--include`: leaves a worker as a lost subscription does, answering but taking nothing."""

from celery.worker.control import control_command


@control_command()
def wedge(state):
    state.consumer.task_consumer.cancel()
