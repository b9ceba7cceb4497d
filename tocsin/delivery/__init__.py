"""Alerts to Alertmanager and to a webhook: `tocsin notify`."""
