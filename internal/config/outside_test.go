package config

import (
	"path/filepath"
	"regexp"
	"testing"
)

func TestEgressAndHost(t *testing.T) {
	c, err := load(t, `
egress:
  proxy: http://me:pw@proxy.example.com:3128
  credentials: [{name: a, hosts: [example.com], secret_file: token}]
host:
  actions: [{command: " systemctl  restart nginx"}]
`, "SSH_AUTH_SOCK=/run/agent", "SLUICE_EGRESS_REGISTRIES_NPM=https://npm.example.com")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.SecretFiles(), []string{filepath.Join(filepath.Dir(c.Path), "token"), c.Path})
	equal(t, []string{c.Egress.SSHAgent, c.Egress.KnownHosts, c.Egress.Registries.Of("npm")}, []string{"/run/agent", "/home/u/.ssh/known_hosts", "https://npm.example.com"})
	equal(t, c.Host.Actions, []Action{{"systemctl restart nginx", []string{"systemctl", "restart", "nginx"}}})

	for text, want := range map[string]string{
		"egress: {proxy: proxy.example.com}":                                                "expected a URL",
		"egress: {registries: {go: 'https://me:pw@example.com'}}":                           "egress.credentials",
		"egress: {resolve: {example.com: example.org}}":                                     "its IP address",
		"egress: {presets: {nmp: [example.com]}}":                                           `"npm"`,
		"egress: {credentials: [{name: a, hosts: ['*'], secret_env: A}]}":                   "name the hosts",
		"egress: {credentials: [{name: a, hosts: ['https://a.com'], secret_env: A}]}":       "example.com|port",
		"egress: {credentials: [{name: a, hosts: [a.com]}]}":                                "secret_env or secret_file",
		"egress: {credentials: [{name: a, hosts: [a.com], secret_env: $A}]}":                "variable's name",
		"egress: {credentials: [{name: a, hosts: [a.com], secret_env: A, header: 'X: y'}]}": "header's name",
		"host: {services: [{name: 5432, address: 'db:5432'}]}":                              "lower-case letter",
		"host: {services: [{name: db, address: db}]}":                                       "host and port",
		"host: {services: [{name: web, address: 'db:80'}]}":                                 "set port",
		"host: {services: [{name: a, address: 'a:5432'}, {name: b, address: 'b:5432'}]}":    "port 5432",
		"host: {path: [bin]}":                           "absolute folder",
		"host: {actions: [{command: 'a; b'}]}":          "plain words",
		"host: {actions: [{command: a}, {command: a}]}": "listed twice",
	} {
		if _, err := load(t, text); err == nil || !regexp.MustCompile(`c.yaml:1: .*(`+want+`)`).MatchString(err.Error()) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
