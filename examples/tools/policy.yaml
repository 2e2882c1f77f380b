# Without this rule, each call of weather would wait for an operator.
version: 1
rules:
  - name: weather-service
    decision: allow
    match: {tools: [weather], reaches: [geocoding-api.open-meteo.com, api.open-meteo.com]}
