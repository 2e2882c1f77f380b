version: 1
name: weather
group: examples
description: >-
  Get the present weather in a city: temperature in °C, conditions and precipitation. Use it whenever
  an answer or a next step depends on the weather, which you cannot know otherwise.
executable: weather.mts
read_only: true
# To use another server that speaks Open-Meteo's API, change both of these.
hosts: [geocoding-api.open-meteo.com, api.open-meteo.com]
env:
  GEOCODING_URL: https://geocoding-api.open-meteo.com
  FORECAST_URL: https://api.open-meteo.com
schema:
  type: object
  properties:
    city: {type: string, minLength: 1, maxLength: 100, x-unquote: true, description: "Its name, such as Lisbon."}
  required: [city]
  additionalProperties: false
tests:
  - {arguments: {city: '"Lisbon"'}, output: temperature_c}
