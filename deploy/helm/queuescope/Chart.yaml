apiVersion: v2
name: queuescope
description: See what waits in your Celery queues and why, and fix it safely.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
