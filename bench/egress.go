//go:build linux

package main

import (
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("egress", download)

// download times curl in a job against curl on the host. Server and client share this machine's
// cores with the proxy, which is the worst case for it.
func download(b *bench) {
	if !b.has("curl") {
		return
	}
	const mebibytes = 512
	chunk := make([]byte, 1<<20)
	rand.Read(chunk) // like an archive; zeros would be easier to search for the credential
	serve := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(mebibytes*len(chunk)))
		for range mebibytes {
			_, _ = w.Write(chunk) // curl fails on a short answer
		}
	})
	plain, secure, private := httptest.NewServer(serve), httptest.NewTLSServer(serve), httptest.NewTLSServer(serve)
	for _, server := range []*httptest.Server{plain, secure, private} {
		b.Cleanup(server.Close)
	}
	ca := stacktest.TempDir(b) + "/ca.pem"
	stacktest.Must(b, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o644))
	s := stacktest.Start(b, stacktest.Options{
		Env:    []string{"BENCH_SECRET=made-up-for-the-benchmark", "CURL_CA_BUNDLE=" + ca},
		Config: fmt.Sprintf("egress: {ca: %s, credentials: [{name: a, hosts: [%q], secret_env: BENCH_SECRET}]}", ca, private.Listener.Addr()),
		Policy: "rules: [{name: local, decision: allow, match: {programs: [curl]}, hosts: [127.0.0.1]}]",
	})
	for _, c := range []struct{ what, url string }{{"HTTPS", secure.URL}, {"HTTP", plain.URL}, {"HTTPS with a credential", private.URL}} {
		command := "curl -fsS -o /dev/null " + c.url
		times := race(7, refill, job(s, wire.Intent{Command: command}), process(s, "curl", append(strings.Fields(command)[1:], "--noproxy", "*")...))
		rate := func(s samples) perSecond { return perSecond(mebibytes / s.median().Seconds()) }
		b.atLeast("MiB downloaded over "+c.what, rate(times[0]), "directly", rate(times[1]), 0.5)
	}
}
