# Incidents show at http://localhost:9093. To be told of them, give the receiver an email_configs, slack_configs or the like.
route:
  receiver: team
  group_by: [alertname, deployment, incident_id]

receivers:
  - name: team
