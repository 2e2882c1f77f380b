#!/usr/bin/env node
import { json } from "node:stream/consumers";

type Place = { name: string; country?: string; latitude: number; longitude: number };
type Forecast = { current: { temperature_2m: number; precipitation: number; weather_code: number } };

// The highest WMO code of each kind of weather.
const conditions: [number, string][] = [
  [0, "clear"], [3, "cloudy"], [48, "fog"], [57, "drizzle"], [67, "rain"], [77, "snow"], [82, "rain"], [86, "snow"], [99, "thunderstorm"],
];

async function get<Reply>(address: string, query: Record<string, string>): Promise<Reply> {
  const response = await fetch(`${address}?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error(`the weather service answered ${response.status}; try again later`);
  return (await response.json()) as Reply;
}

try {
  const { city } = (await json(process.stdin)) as { city: string };
  const found = await get<{ results?: Place[] }>(`${process.env.GEOCODING_URL}/v1/search`, { name: city, count: "1" });
  const place = found.results?.[0];
  if (!place) throw new Error(`no city is named ${JSON.stringify(city)}; check the spelling, and leave out the country`);
  const { current } = await get<Forecast>(`${process.env.FORECAST_URL}/v1/forecast`, {
    latitude: String(place.latitude),
    longitude: String(place.longitude),
    current: "temperature_2m,precipitation,weather_code",
  });
  console.log(JSON.stringify({
    city: place.name,
    country: place.country,
    conditions: conditions.find(([highest]) => current.weather_code <= highest)?.[1] ?? "unknown",
    temperature_c: current.temperature_2m,
    precipitation_mm: current.precipitation,
  }));
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exit(1);
}
