"""A local stand-in for SQS."""

import sys

import boto3

from tests.support.ports import free_port
from tests.support.process import Process


class Moto(Process):
    transport_options = {"is_secure": False, "region": "us-east-1"}

    def __init__(self):
        port = free_port()
        super().__init__([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)])
        self.url = f"sqs://key:secret@127.0.0.1:{port}"
        credentials = {
            "aws_access_key_id": "key",
            "aws_secret_access_key": "secret",
            "region_name": "us-east-1",
        }
        self.sqs = boto3.client("sqs", endpoint_url=f"http://127.0.0.1:{port}", **credentials)

    def is_ready(self):
        return "Running on" in self.log

    def create_queue(self, name, messages):
        """Returns its URL."""
        url = self.sqs.create_queue(QueueName=name)["QueueUrl"]
        for _ in range(messages):
            self.sqs.send_message(QueueUrl=url, MessageBody="x")
        return url
