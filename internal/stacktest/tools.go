//go:build linux

package stacktest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
)

// ExampleTools sets a stack up with a copy of examples/tools, whose weather service is a local server.
// That knows two cities: it is clear in Lisbon, and rains in Bergen. Further rules may follow the policy.
func ExampleTools(t T) (o Options, dir string) {
	t.Helper()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		switch r.URL.Path + " " + query.Get("name") + query.Get("latitude") {
		case "/v1/search Lisbon":
			fmt.Fprint(w, `{"results": [{"name": "Lisbon", "country": "Portugal", "latitude": 38.7, "longitude": -9.1}]}`)
		case "/v1/search Bergen":
			fmt.Fprint(w, `{"results": [{"name": "Bergen", "country": "Norway", "latitude": 60.4, "longitude": 5.3}]}`)
		case "/v1/forecast 38.7":
			fmt.Fprint(w, `{"current": {"temperature_2m": 24.5, "precipitation": 0, "weather_code": 0}}`)
		case "/v1/forecast 60.4":
			fmt.Fprint(w, `{"current": {"temperature_2m": 9, "precipitation": 3.2, "weather_code": 63}}`)
		default:
			fmt.Fprint(w, `{}`)
		}
	}))
	t.Cleanup(service.Close)
	dir = filepath.Join(TempDir(t), "tools")
	Must(t, os.CopyFS(dir, os.DirFS(filepath.Join(Root(t), "examples", "tools"))))
	_, port, _ := strings.CutLast(service.URL, ":")
	host := "weather.test:" + port
	local := strings.NewReplacer(
		"[geocoding-api.open-meteo.com, api.open-meteo.com]", fmt.Sprintf("[%q]", host),
		"https://geocoding-api.open-meteo.com", "http://"+host, "https://api.open-meteo.com", "http://"+host)
	rewrite := func(name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		Must(t, err)
		changed := local.Replace(string(text))
		Must(t, os.WriteFile(filepath.Join(dir, name), []byte(changed), 0o644))
		return changed
	}
	rewrite("weather/tool.yaml")
	return Options{
		Env:    []string{"SLUICE_EGRESS_NO_PROXY=*"},
		Config: fmt.Sprintf("tools: [%q]\negress: {resolve: {weather.test: 127.0.0.1}}\n", dir),
		Policy: rewrite("policy.yaml") + "    addresses: [127.0.0.1]\n",
	}, dir
}
