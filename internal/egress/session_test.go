package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/output"
)

const (
	secret = "s3cr3t/value+of-the-worker"
	// public is an address for documentation. No test dials it: the rig's dialler leads to its own servers.
	public = "192.0.2.1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %q", part, text)
		}
	}
}

// rig is a session on a listener, with a made-up DNS and a dialler that reaches only the rig's servers.
type rig struct {
	*Session
	t       *testing.T
	address string
	roots   *x509.CertPool

	mu  sync.Mutex
	log []string
}

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log, fmt.Sprintf(format, args...))
}

func (r *rig) noted() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.log, ", ")
}

var large = sync.OnceValue(func() string {
	var text []byte
	for i := 0; len(text) <= spliceFrom; i++ {
		text = strconv.AppendInt(text, int64(i), 10)
	}
	return string(text)
})

func echo(w http.ResponseWriter, r *http.Request) {
	given := r.Header.Get("Authorization") + r.Header.Get("X-Key")
	switch r.URL.Path {
	case "/echo":
		w.Header().Set("Seen", given)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "Late")
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprint(packed, given, " ", url.QueryEscape(given))
		packed.Close()
		w.Header().Set("Late", given)
	case "/large", "/short":
		w.Header().Set("Content-Length", fmt.Sprint(len(large())))
		fmt.Fprint(w, map[string]string{"/large": large(), "/short": large()[:spliceFrom/2]}[r.URL.Path])
	case "/brotli":
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, "opaque")
	default:
		body, _ := io.ReadAll(r.Body)
		user, password, _ := r.BasicAuth()
		fmt.Fprintf(w, "%s %s %s%s key=%t", r.Host, r.URL.RequestURI(), body, user, strings.HasSuffix(given, secret) || password == secret)
	}
}

func newRig(t *testing.T, c config.Egress, g Grant) *rig {
	t.Helper()
	plain, secure := httptest.NewServer(http.HandlerFunc(echo)), httptest.NewUnstartedServer(http.HandlerFunc(echo))
	secure.Config.ErrorLog = silent()
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	c.CA = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(c.CA, certificatePEM(secure.Certificate().Raw), 0o600))
	p, err := New(c, func(name string) string { return map[string]string{"SECRET": secret}[name] })
	must(t, err)
	r := &rig{t: t, roots: x509.NewCertPool()}
	p.Resolve = func(_ context.Context, name string) (found []netip.Addr, err error) {
		r.note("resolve %s", name)
		label, _, _ := strings.Cut(name, ".")
		addresses, special := map[string]string{
			"loop": "127.0.0.1", "mapped": "::ffff:127.0.0.1", "link": "169.254.169.254", "inner": "10.0.0.5", "mixed": "10.0.0.5 " + public, "none": "",
		}[label]
		if !special {
			addresses = public
		}
		for text := range strings.FieldsSeq(addresses) {
			found = append(found, netip.MustParseAddr(text))
		}
		if found == nil {
			err = &net.DNSError{IsNotFound: true}
		}
		return found, err
	}
	p.Dial = func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
		r.note("dial %s", address)
		if address.Port() == 443 {
			return net.Dial("tcp", secure.Listener.Addr().String())
		}
		return net.Dial("tcp", plain.Listener.Addr().String())
	}
	if g.BeforeDial == nil {
		g.BeforeDial = func(destination string) error { r.note("record %s", destination); return nil }
	}
	r.Session, err = p.Open(g)
	must(t, err)
	r.roots.AppendCertsFromPEM([]byte(r.certificates()))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close(); r.Close() })
	r.address = listener.Addr().String()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go r.Serve(conn)
		}
	}()
	return r
}

// send returns all that a client sees of the answer, or its error.
func (r *rig) send(protocol, address string, edit func(*http.Request, *tls.Config)) string {
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: protocol, Host: r.address}), TLSClientConfig: &tls.Config{RootCAs: r.roots}}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequest(http.MethodPost, address, strings.NewReader("body"))
	must(r.t, err)
	if edit != nil {
		edit(request, transport.TLSClientConfig)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body), " ", response.Header, response.Trailer, err)
}

// raw returns all that the proxy answers to some bytes.
func (r *rig) raw(text string) string {
	conn, err := net.Dial("tcp", r.address)
	must(r.t, err)
	defer conn.Close()
	fmt.Fprint(conn, text)
	_ = conn.(*net.TCPConn).CloseWrite() // the proxy may have hung up already
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func summary(connections []ledger.Connection) string {
	var rows []string
	for _, c := range connections {
		rows = append(rows, fmt.Sprintf("%s:%d %s %t x%d", c.Host, c.Port, c.Address, c.Allowed, c.Count))
	}
	return strings.Join(rows, ", ")
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEachProtocolReachesOnlyTheJobsHosts(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"a.example.com", "b.example.com:443"}})
	for _, protocol := range []string{"http", "socks5"} {
		for _, scheme := range []string{"http", "https"} {
			holds(t, r.send(protocol, scheme+"://a.example.com/x%2Fy?a;b", nil), "200 a.example.com /x%2Fy?a;b body")
		}
	}
	holds(t, r.send("http", "http://b.example.com/", nil), "403", `"hosts": ["b.example.com"]`)
	holds(t, r.send("http", "https://c.example.com/", nil), `"hosts": ["c.example.com"]`)
	holds(t, r.send("socks5", "https://c.example.com/", nil), "not allowed")
	report := r.Close()
	equal(t, summary(report.Connections), "a.example.com:80 192.0.2.1 true x2, a.example.com:443 192.0.2.1 true x2, b.example.com:80  false x1, c.example.com:443  false x2")
	if c := report.Connections[1]; c.BytesSent < 1000 || c.BytesReceived < 1000 || report.Connections[0].BytesReceived < 200 {
		t.Errorf("too few bytes were counted: %+v", report.Connections)
	}
	holds(t, report.Advice, `"hosts": ["b.example.com", "c.example.com"]`)
	// A refused name is not even looked up, since a lookup can carry data out.
	equal(t, r.noted(), "record a.example.com:80, resolve a.example.com, dial 192.0.2.1:80, record a.example.com:443, resolve a.example.com, dial 192.0.2.1:443, "+
		"resolve a.example.com, dial 192.0.2.1:80, resolve a.example.com, dial 192.0.2.1:443")
}

func TestPrivateAddressesNeedARule(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"*"}})
	for host := range strings.FieldsSeq("loop.example.com mapped.example.com link.example.com inner.example.com localhost a.localhost 127.0.0.1 [::1] [::ffff:10.0.0.5] 0.0.0.0") {
		holds(t, r.send("http", "http://"+host, nil), "403", "private address")
		holds(t, r.send("socks5", "https://"+host, nil), "not allowed")
	}
	for host := range strings.FieldsSeq("2130706433:80 0x7f.1:80 [fe80::1%25lo]:80 a.example.com a.example.com:0 a\x1b.com:80") {
		holds(t, r.raw("CONNECT "+host+" HTTP/1.1\r\n\r\n"), "HTTP/1.1 403", reasonMalformed)
	}
	if strings.Contains(r.noted(), "dial") {
		t.Errorf("something was dialled: %s", r.noted())
	}
	holds(t, r.send("http", "http://mixed.example.com", nil), "200")
	holds(t, r.noted(), "resolve mixed.example.com, dial 192.0.2.1:80")
	holds(t, r.send("http", "http://none.example.com", nil), "502", "no such host")
	holds(t, r.Close().Advice, "a connection to none.example.com was allowed but failed", `under "addresses"`)

	r = newRig(t, config.Egress{}, Grant{Hosts: []string{"*.example.com"}, Addresses: []string{"10.0.0.0/8", "127.0.0.1:443"}})
	for address, want := range map[string]string{
		"http://inner.example.com": "200", "https://loop.example.com": "200", "http://loop.example.com": "403", "http://link.example.com": "403", "http://10.0.0.5": "403",
	} {
		holds(t, r.send("http", address, nil)[:3], want)
	}
}

func TestATunnelCannotAskForAnotherSite(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"a.example.com"}})
	if got := r.send("http", "https://a.example.com", func(_ *http.Request, c *tls.Config) { c.ServerName = "b.example.com" }); strings.HasPrefix(got, "200") {
		t.Errorf("got %s", got)
	}
	holds(t, r.raw("GET http://a.example.com/ HTTP/1.1\r\nHost: b.example.com\r\n\r\n")+r.Close().Advice, `["b.example.com"]`)
}

func TestTunnelKeepsEarlyBytesAndHalfCloses(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"a.example.com", public}})
	holds(t, r.raw("CONNECT A.example.com.:80 HTTP/1.1\r\nHost: x\r\n\r\nGET /early HTTP/1.0\r\n\r\n"), "200 Connection established", "/early")
	holds(t, r.raw("\x05\x01\x00\x05\x01\x00\x01\xc0\x00\x02\x01\x00\x50GET /by-address HTTP/1.0\r\n\r\n"), "\x05\x00\x05\x00", "/by-address")
	for request, want := range map[string]string{
		"\x05\x01\x02": "\x05\xff", "\x05\x01\x00\x05\x03\x00\x01\x00\x00\x00\x00\x00\x01": "\x05\x07", "\x05\x01\x00\x05\x01\x00\x09": "\x05\x08",
		"GET / HTTP/1.0\r\n\r\n": "this is a proxy",
	} {
		holds(t, r.raw(request), want)
	}
}

func TestLargePlainDownloads(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"a.example.com"}})
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: r.address})}
	defer transport.CloseIdleConnections()
	var got []string
	for _, path := range []string{"/", "/large", "/large", "/", "/short"} {
		response, err := (&http.Client{Transport: transport}).Get("http://a.example.com" + path)
		must(t, err)
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		got = append(got, fmt.Sprint(string(body) == large(), " ", err))
	}
	equal(t, strings.Join(got, ", "), "false <nil>, true <nil>, true <nil>, false <nil>, false unexpected EOF")
	if received := r.Close().Connections[0].BytesReceived; received/(spliceFrom/2) != 5 {
		t.Errorf("%d bytes were counted", received)
	}
}

func TestNothingLeavesUnrecorded(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"*"}, BeforeDial: func(string) error { return errors.New("down") }})
	holds(t, r.send("http", "http://a.example.com", nil), "403", reasonUnrecorded)
	equal(t, r.noted(), "")
}

func TestTheRecordIsBounded(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"*.example.com"}})
	const each = 100
	var clients sync.WaitGroup
	for i := range each {
		clients.Go(func() { r.raw(fmt.Sprintf("CONNECT h%d.example.com:80 HTTP/1.1\r\n\r\n", i)) })
		clients.Go(func() { r.raw(fmt.Sprintf("CONNECT h%d.example.org:80 HTTP/1.1\r\n\r\n", i)) })
	}
	clients.Wait()
	report, counts := r.Close(), map[bool]int{}
	for _, c := range report.Connections {
		counts[c.Allowed] += c.Count
	}
	equal(t, fmt.Sprint(len(report.Connections), counts, len(report.Advice) < 1000),
		fmt.Sprint(maxDestinations+maxRefused+1, map[bool]int{true: maxDestinations, false: 2*each - maxDestinations}, true))
}

func TestCloseEndsOpenConnections(t *testing.T) {
	r := newRig(t, config.Egress{}, Grant{Hosts: []string{"a.example.com"}})
	for _, start := range []string{"CONNECT a.example.com:80 HTTP/1.1\r\n\r\n", "GET http://a.example.com/ HTTP/1.1\r\nHost: a\r\n\r\n"} {
		conn, err := net.Dial("tcp", r.address)
		must(t, err)
		fmt.Fprint(conn, start)
		_, err = bufio.NewReader(conn).ReadString('\n')
		must(t, err)
		defer func() {
			_, _ = io.Copy(io.Discard, conn) // returns only once the proxy has hung up
			conn.Close()
		}()
	}
	equal(t, summary(r.Close().Connections), "a.example.com:80 192.0.2.1 true x2")
	equal(t, r.raw("GET http://a.example.com/ HTTP/1.0\r\n\r\n"), "")
}

func TestCredentialsGoOnlyToTheirHosts(t *testing.T) {
	c := config.Egress{Credentials: []config.Credential{
		{Name: "bearer", Hosts: []string{"a.example.com", "a.example.org"}, SecretEnv: "SECRET", Env: []string{"A_TOKEN"}},
		{Name: "basic", Hosts: []string{"b.example.com"}, SecretEnv: "SECRET", User: "-user"},
		{Name: "header", Hosts: []string{"c.example.com"}, SecretEnv: "SECRET", Header: "X-Key"},
		{Name: "others", Hosts: []string{"d.example.com"}, SecretEnv: "SECRET", Agents: []string{"other"}, Env: []string{"D_TOKEN"}},
	}}
	r := newRig(t, c, Grant{Agent: "me", Hosts: []string{"*.example.com", "a.example.org"}})
	header := func(value string) func(*http.Request, *tls.Config) {
		return func(r *http.Request, _ *tls.Config) { r.Header.Set("Authorization", value) }
	}
	env := r.environment()
	equal(t, env["A_TOKEN"]+env["D_TOKEN"], "sluice-placeholder-bearer")
	holds(t, r.send("http", "https://a.example.com/", nil), "a.example.com / body key=true")
	holds(t, r.send("socks5", "https://b.example.com/", nil), "body-user key=true")
	holds(t, r.send("http", "https://c.example.com/", nil), "key=true")
	holds(t, r.send("http", "https://a.example.com/", header("Basic "+basicToken("x", env["A_TOKEN"]))), "key=true")
	holds(t, r.send("http", "https://a.example.com/", header("Bearer of-its-own")), "key=false")
	holds(t, r.send("http", "http://a.example.com/", header("Bearer "+env["A_TOKEN"])), "key=false")
	holds(t, r.send("http", "https://d.example.com/", header("Bearer "+env["A_TOKEN"])), "key=false")
	holds(t, r.send("http", "https://a.example.com/", func(r *http.Request, _ *tls.Config) { r.Host = "d.example.com" }), "200 a.example.com /")
	holds(t, r.send("http", "https://a.example.com/", func(r *http.Request, _ *tls.Config) { r.Method = http.MethodTrace }), "405")
	holds(t, r.send("http", "https://a.example.org/", nil), "502", "certificate is valid for")
	holds(t, r.send("http", "https://a.example.com/brotli", nil), "502", "cannot be searched")
	for _, host := range []string{"a", "b", "c"} {
		got := r.send("http", "https://"+host+".example.com/echo", nil)
		holds(t, got, "200 ", "********")
		if slices.ContainsFunc(output.Encodings(secret), func(form string) bool { return strings.Contains(got+r.setUp()+fmt.Sprint(env), form) }) {
			t.Errorf("the sandbox saw the secret: %s", got)
		}
	}
	equal(t, r.Close().Connections[0].Credential, "bearer")
	equal(t, fmt.Sprint(r.HasCredentials(), newRig(t, c, Grant{Hosts: []string{"a.example.com:80", "d.example.com"}}).HasCredentials()), "true false")
}

func TestMaskingDoesNotDependOnHowABodyIsSplit(t *testing.T) {
	m := newMasker(output.Encodings(secret))
	rapid.Check(t, func(t *rapid.T) {
		var parts []io.Reader
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{secret, secret[:9], url.QueryEscape(secret), "s", " ", "\n"})).Draw(t, "pieces"), "")
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, min(len(rest), 40)).Draw(t, "cut")
			parts, rest = append(parts, strings.NewReader(rest[:n])), rest[n:]
		}
		got, err := io.ReadAll(iotest.HalfReader(&maskedBody{masker: m, from: io.NopCloser(io.MultiReader(parts...))}))
		want := strings.NewReplacer(secret, strings.Repeat("*", len(secret)), url.QueryEscape(secret), strings.Repeat("*", len(url.QueryEscape(secret)))).Replace(text)
		if err != nil || !bytes.Equal(got, []byte(want)) {
			t.Fatalf("got %q, %v, want %q", got, err, want)
		}
	})
}

// The upstream proxy is a second session, which allows all.
func TestUpstreamProxy(t *testing.T) {
	for _, protocol := range []string{"http", "socks5"} {
		upstream := newRig(t, config.Egress{Resolve: map[string]string{"none.example.com": public}}, Grant{Hosts: []string{"*.example.com"}})
		r := newRig(t, config.Egress{
			Proxy: protocol + "://" + upstream.address, NoProxy: []string{"direct.example.com"},
			Credentials: []config.Credential{{Name: "a", Hosts: []string{"a.example.com"}, SecretEnv: "SECRET"}},
		}, Grant{Hosts: []string{"*"}})
		holds(t, r.send("http", "http://none.example.com/", nil), "200 none.example.com")
		holds(t, r.send("socks5", "https://b.example.com/", nil), "200 b.example.com")
		holds(t, r.send("http", "https://a.example.com/", nil), "key=true")
		holds(t, r.send("http", "https://a.example.net/", nil), "upstream proxy")
		holds(t, r.send("http", "http://mixed.example.com/", nil), "403")
		holds(t, r.send("http", "http://direct.example.com/", nil), "200")
		equal(t, fmt.Sprint(strings.Count(r.noted(), "dial")), "1")
		r.Close()
		equal(t, summary(upstream.Close().Connections),
			"none.example.com:80 192.0.2.1 true x1, b.example.com:443 192.0.2.1 true x1, a.example.com:443 192.0.2.1 true x1, a.example.net:443  false x1")
	}
}

func TestUpstreamProxyGetsItsPassword(t *testing.T) {
	for _, start := range []func(http.Handler) *httptest.Server{httptest.NewServer, httptest.NewTLSServer} {
		upstream := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Proxy-Authorization") == "Basic "+basicToken("me", "long-password") {
				w.WriteHeader(http.StatusTeapot)
			}
		}))
		defer upstream.Close()
		r := newRig(t, config.Egress{Proxy: strings.Replace(upstream.URL, "//", "//me:long-password@", 1)}, Grant{Hosts: []string{"*"}})
		holds(t, r.send("http", "http://a.example.com/", nil), "418")
		holds(t, r.send("http", "https://a.example.com/", nil), "it answered 418")
		holds(t, fmt.Sprint(r.proxy.Secrets()), "long-password")
	}
}

func TestAnUpstreamProxysPagesDoNotShowItsPassword(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given := r.Header.Get("Proxy-Authorization")
		if w.Header().Set("Seen", given); r.Method != http.MethodTrace {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, "you sent ", given, " ", url.QueryEscape(given))
	}))
	defer upstream.Close()
	for _, scheme := range []string{"http://", ""} {
		r := newRig(t, config.Egress{Proxy: scheme + "me:long-password@" + upstream.Listener.Addr().String()}, Grant{Hosts: []string{"*"}})
		holds(t, fmt.Sprint(r.proxy.Secrets()), "long-password")
		for _, method := range []string{http.MethodGet, http.MethodTrace} {
			got := r.send("http", "http://a.example.com/", func(r *http.Request, _ *tls.Config) { r.Method = method })
			if holds(t, got, "you sent Basic ****"); strings.Contains(got, basicToken("me", "long-password")[4:16]) {
				t.Errorf("the sandbox saw the password: %s", got)
			}
		}
	}
}

func TestTheRecordNamesACredentialExactlyIfItWasSent(t *testing.T) {
	c := config.Egress{Credentials: []config.Credential{{Name: "ours", Hosts: []string{"*.example.com"}, SecretEnv: "SECRET"}}}
	r := newRig(t, c, Grant{Hosts: []string{"*.example.com"}})
	r.send("http", "https://a.example.com/", func(r *http.Request, _ *tls.Config) { r.Header.Set("Authorization", "its own") })
	holds(t, r.send("http", "https://b.example.com/short", nil), "unexpected EOF")
	connections := r.Close().Connections
	equal(t, connections[0].Credential+","+connections[1].Credential, ",ours")
}

func TestBadSecretsAndCertificatesStopTheWorker(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, []byte("two long\nlines of text"), 0o600))
	for want, c := range map[string]config.Egress{
		"a: $UNSET must hold one line": {Credentials: []config.Credential{{Name: "a", SecretEnv: "UNSET"}}},
		"file must hold one line":      {Credentials: []config.Credential{{Name: "a", SecretFile: file}}},
		"holds no PEM certificate":     {CA: file},
	} {
		_, err := New(c, func(string) string { return "" })
		holds(t, fmt.Sprint(err), want)
	}
}

func TestPresets(t *testing.T) {
	r := newRig(t, config.Egress{
		Registries: config.Registries{NPM: "http://10.0.0.5:4873/npm", Go: "https://go.example.com"}, Presets: map[string][]string{"npm": {"cdn.example.com"}},
	}, Grant{Hosts: []string{"preset:npm"}, Project: func(preset string) []string { return []string{preset + ".example.com", "inner.example.com"} }})
	for host, want := range map[string]string{
		"registry.npmjs.org": "200", "10.0.0.5:4873": "200", "cdn.example.com": "200", "npm.example.com": "200",
		"10.0.0.5:80": "403", "go.example.com": "403", "pypi.org": "403", "inner.example.com": "403",
	} {
		equal(t, host+r.send("http", "http://"+host, nil)[:3], host+want)
	}
}

func TestProjectFiles(t *testing.T) {
	contents := map[string]string{
		".git/config":        "[remote \"a\"]\n\turl = git@One.example:a.git\n\tpushurl = ssh://u@two.example:2222/a\n#\turl = https://no.example\n\turl = ../local",
		".gitmodules":        "url = https://one.example/a\nurl = https://u:p@two.example/b\nurl = https://*/",
		".npmrc":             "registry=https://one.example/\n@a:registry = \"https://two.example\"\n; registry=https://no.example\n//no.example/:_authToken=x",
		".yarnrc":            "registry \"https://one.example\"\n\"@a:registry\" \"https://two.example\"",
		".yarnrc.yml":        "npmRegistryServer: https://one.example\n    npmRegistryServer: 'https://two.example'",
		"requirements.txt":   "-i https://one.example/simple\n--extra-index-url=https://two.example\nx @ https://no.example",
		"pyproject.toml":     "homepage = \"https://no.example\"\nindex-url = \"https://one.example\"\nurl = \"https://two.example\"",
		"uv.toml":            "url = 'https://one.example'\nurl='https://two.example'",
		"Pipfile":            "url = \"https://one.example\"\r\nurl = \"https://two.example\"\r\nurl = \"https://one.example\"",
		".cargo/config.toml": "index = \"sparse+https://one.example/\"\nregistry = \"https://two.example\"",
	}
	for _, file := range ProjectFiles {
		hosts, err := file.Hosts(io.NopCloser(strings.NewReader(contents[file.Name])))
		equal(t, fmt.Sprint(file.Name, hosts, err), fmt.Sprint(file.Name, []string{"one.example", "two.example"}, nil))
	}
}

func TestHint(t *testing.T) {
	for text, want := range map[string]string{
		"curl: (6) Could not resolve host: a.example.com":                                  `["a.example.com"]`,
		"Error: getaddrinfo EAI_AGAIN a.example.com\n":                                     `["a.example.com"]`,
		"dial tcp: lookup a.example.com on 10.0.0.2:53: connect: network is unreachable":   `["a.example.com"]`,
		"HTTPSConnectionPool(host='a.example.com', port=443): Name or service not known":   `["a.example.com"]`,
		"ssh: Could not resolve hostname a.example.com: Temporary failure in name resolut": `["a.example.com"]`,
		"socket.gaierror: [Errno -3] Temporary failure in name resolution":                 `host names in "hosts"`,
	} {
		holds(t, Hint(false, "", text), want)
		holds(t, Hint(true, text), "$https_proxy")
	}
	holds(t, Hint(false, "go: downloading example.com/m v1.0.9\na.go:2:2: open /go/pkg/mod/cache/download/example.com/m/@v/v1.0.9.lock: read-only file system"), "go mod download")
	equal(t, Hint(false, "FAIL: connection refused"), "")
}
