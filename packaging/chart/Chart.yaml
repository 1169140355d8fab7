apiVersion: v2
name: webhook-dispatcher
description: Signs, delivers, retries and explains your product's webhooks.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
