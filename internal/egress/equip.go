package egress

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/sandbox"
)

// Where a job finds the proxy and what goes with it.
const (
	proxyHost, proxyPort = "127.0.0.1", config.ProxyPort

	// The home folder and /tmp can be those of other jobs too.
	kitDir      = sandbox.PrivateDir + "/.sluice"
	bundleFile  = kitDir + "/ca.pem"
	connectFile = kitDir + "/connect"
	sshConfig   = kitDir + "/ssh_config"
	wgetConfig  = kitDir + "/wgetrc"
	agentSocket = kitDir + "/ssh-agent"
)

// maxArgument is the kernel's bound on one argument.
const maxArgument = 128<<10 - 1

// connectScript joins its input and output to HOST PORT, for ssh and git://. It needs only bash and cat.
const connectScript = `#!/usr/bin/env bash
exec 3<>/dev/tcp/` + proxyHost + "/" + proxyPort + ` || exit
host=$1
[[ $host == *:* ]] && host=[$host]
printf 'CONNECT %s:%s HTTP/1.1\r\n\r\n' "$host" "$2" >&3
read -r _ status text <&3
[[ $status == 200 ]] || { printf '%s\n' "$text" >&2; exit 1; }
read -r _ <&3
cat <&3 2>/dev/null &
trap 'kill $!' EXIT
exec >&3 2>/dev/null
cat
`

// Equip makes a command use the session. Variables that it already has are left as they are.
func (s *Session) Equip(cmd *sandbox.Command) {
	for _, service := range s.grant.Services {
		cmd.Portals = append(cmd.Portals, s.servicePortal(service))
	}
	if s.grant.NoProxy {
		return
	}
	cmd.Portals = append(cmd.Portals, sandbox.Portal{Network: "tcp", Address: proxyHost + ":" + proxyPort, Serve: s.Serve})
	env := s.environment()
	if s.grant.SSHAgent {
		cmd.Portals = append(cmd.Portals, sandbox.Portal{Network: "unix", Address: agentSocket, Serve: s.serveAgent})
		env["SSH_AUTH_SOCK"] = agentSocket
	}
	maps.Copy(env, cmd.Env)
	// The shell writes the files itself, which works in any backend, and then gives way to a fresh one.
	start := `exec -a bash "$BASH" -c -- ` + quote(cmd.Script) + " bash"
	if len(cmd.Script) > maxArgument {
		start = "eval " + quote(cmd.Script)
	}
	cmd.Env, cmd.Script = env, s.setUp()+start
}

func (s *Session) environment() map[string]string {
	env := map[string]string{
		"NODE_USE_ENV_PROXY": "1", "NODE_USE_SYSTEM_CA": "1",
		"GIT_PROXY_COMMAND": connectFile, "GIT_SSH_COMMAND": "ssh -F " + sshConfig,
	}
	set := func(value, names string) {
		for name := range strings.FieldsSeq(names) {
			if value != "" {
				env[name] = value
			}
		}
	}
	set("http://"+proxyHost+":"+proxyPort, "http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY YARN_HTTP_PROXY YARN_HTTPS_PROXY")
	set(fmt.Sprintf("-Dhttp.proxyHost=%s -Dhttp.proxyPort=%s -Dhttps.proxyHost=%[1]s -Dhttps.proxyPort=%[2]s "+
		"-Daether.connector.http.useSystemProperties=true", proxyHost, proxyPort), "MAVEN_OPTS GRADLE_OPTS")
	// Loopback is the sandbox's own, unless the job was given the worker's by name.
	set(strings.Join(slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}, func(host string) bool {
		return s.hosts.Has(host, 0) && s.addresses.Has(strings.Replace(host, "localhost", proxyHost, 1), 0)
	}), ","), "no_proxy NO_PROXY")
	if s.certificates() != "" {
		set(bundleFile, "SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE PIP_CERT CARGO_HTTP_CAINFO AWS_CA_BUNDLE DENO_CERT")
		set(wgetConfig, "WGETRC")
	}
	registries := s.proxy.config.Registries
	set(registries.PyPI, "PIP_INDEX_URL UV_INDEX_URL")
	set(registries.NPM, "COREPACK_NPM_REGISTRY")
	set(registries.Go, "GOPROXY")
	for _, c := range s.credentials {
		set(placeholderPrefix+c.Name, strings.Join(c.Env, " "))
	}
	maps.Copy(env, s.proxy.config.Env)
	return env
}

// certificates returns what the job must trust beside its root's own authorities.
func (s *Session) certificates() string {
	if s.authority == nil {
		return string(s.proxy.extraCA)
	}
	return string(s.proxy.extraCA) + string(certificatePEM(s.authority.root.Raw))
}

// setUp returns the commands that write the job's files.
func (s *Session) setUp() string {
	files := map[string]string{
		connectFile:             connectScript,
		kitDir + "/known_hosts": s.knownHosts(),
		sshConfig: "BatchMode yes\nUserKnownHostsFile " + kitDir + "/known_hosts\n" +
			"Host * !localhost\n\tProxyCommand " + connectFile + " %h %p\n",
	}
	// These leave a session's own files alone, and do no harm to its jobs without network.
	defaults := map[string]string{sandbox.HomeDir + "/.ssh/config": "Include " + sshConfig + "\n"}
	if registry := s.proxy.config.Registries.NPM; registry != "" {
		// A variable would outrank the project's own .npmrc.
		defaults[sandbox.HomeDir+"/.npmrc"] = "registry=" + registry + "\n"
	}
	var script strings.Builder
	script.WriteString("( PATH=/usr/bin:/bin:$PATH; umask 77; mkdir -p " + kitDir + " " + sandbox.HomeDir + "/.ssh\n")
	if certificates := s.certificates(); certificates != "" {
		files[bundleFile] = certificates
		files[wgetConfig] = "ca_certificate=" + bundleFile + "\n"
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(&script, "printf %%s %s >|%s\n", quote(files[path]), path)
	}
	for _, path := range slices.Sorted(maps.Keys(defaults)) {
		fmt.Fprintf(&script, "[[ -e %[2]s ]] || printf %%s %[1]s >|%[2]s\n", quote(defaults[path]), path)
	}
	if files[bundleFile] != "" {
		script.WriteString(`for roots in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
	if [[ -r $roots ]]; then cat "$roots" >>` + bundleFile + "; break; fi\ndone\n")
	}
	script.WriteString("chmod +x " + connectFile + " ) </dev/null\n")
	// pyenv's pip would fail after each install, on rewriting its read-only shims.
	script.WriteString("if [[ $PATH == *pyenv/shims* ]]; then pyenv-rehash() { :; }; export -f pyenv-rehash; fi\n")
	return script.String()
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
