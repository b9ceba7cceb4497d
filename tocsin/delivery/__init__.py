"""Incidents, or alerts, to Alertmanager, webhooks, Slack and PagerDuty: `tocsin notify`."""
