package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/chat"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/console"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/tracing"
)

// Monitor is how a process is watched from outside: its HTTP server, metrics and traces.
type Monitor struct {
	// URL is where this machine reaches the server, or empty if HTTP is off.
	URL string
	// Routes takes further handlers at any time. The console has all paths that no other does.
	Routes *http.ServeMux
	// Alive answers /healthz, and Ready /readyz.
	Alive, Ready metrics.Probe

	metrics *metrics.Set
	tracer  *tracing.Exporter
	server  *http.Server
	// consoleURL is URL as browsers know it.
	consoleURL string
}

// StartMonitor serves HTTP on address. With port 0 it prefers the port of lastURL, so that open
// browsers find it again. The process is not ready until it has started each of parts.
func (e Env) StartMonitor(service, address, lastURL string, parts ...string) (m *Monitor, err error) {
	if err := config.CheckHTTPAddress(address); err != nil {
		return nil, fmt.Errorf("--http: %w", err)
	}
	m = &Monitor{Routes: http.NewServeMux(), metrics: metrics.New()}
	for _, part := range parts {
		m.Ready.Set(part, metrics.Starting)
	}
	if m.tracer, err = tracing.Start(e.Config.Tracing, service, e.Log); err != nil || address == config.Off {
		return m, err
	}
	var cert *certificate
	servesAgents := slices.Contains(parts, keyring.Dispatcher)
	if servesAgents && e.Config.HTTP.Cert != "" {
		cert = &certificate{certFile: e.Config.HTTP.Cert, keyFile: e.Config.HTTP.Key, log: e.Log}
		err = cert.refresh()
	}
	var listener net.Listener
	if err == nil {
		listener, err = listen(address, lastURL)
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("serve HTTP: %w", err)
	}
	bound := *listener.Addr().(*net.TCPAddr)
	if servesAgents && cert == nil && !bound.IP.IsLoopback() {
		e.Log.Warn("tokens and logins cross the network unencrypted, unless a proxy adds TLS; set http.cert and http.key", "address", bound.String())
	}
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	m.URL = "http://" + bound.String()
	if cert != nil {
		m.URL = "https://" + net.JoinHostPort(cert.host(bound.IP.String()), strconv.Itoa(bound.Port))
	}
	m.consoleURL = cmp.Or(e.Config.HTTP.URL, m.URL)
	m.Routes.Handle("GET /metrics", m.metrics)
	m.Routes.Handle("GET /healthz", &m.Alive)
	m.Routes.Handle("GET /readyz", &m.Ready)
	m.server = &http.Server{
		Handler: m.Routes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(e.Log.Handler(), slog.LevelWarn),
	}
	serve := m.server.Serve
	if cert != nil {
		m.server.TLSConfig = &tls.Config{GetCertificate: cert.get}
		serve = func(listener net.Listener) error { return m.server.ServeTLS(listener, "", "") }
	}
	go func() {
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			e.Log.Error("stopped serving HTTP", "error", err)
		}
	}()
	return m, nil
}

// monitored runs the service called name with a Monitor, on address or else where the config says.
func (e Env) monitored(name, address string, run func(Env) error) (err error) {
	configured := map[string]string{keyring.Dispatcher: e.Config.HTTP.Listen, keyring.Worker: e.Config.HTTP.Worker}[name]
	if e.Monitor, err = e.StartMonitor("sluice-"+name, cmp.Or(address, configured), "", name); err != nil {
		return err
	}
	defer e.Monitor.Close()
	if e.Monitor.URL != "" {
		e.Log.Info("serving HTTP", "url", e.Monitor.URL)
	}
	return run(e)
}

func listen(address, lastURL string) (net.Listener, error) {
	if last, err := url.Parse(lastURL); err == nil && last.Port() != "" && strings.HasSuffix(address, ":0") {
		if listener, err := net.Listen("tcp", strings.TrimSuffix(address, "0")+last.Port()); err == nil {
			return listener, nil
		}
	}
	return net.Listen("tcp", address)
}

// Close stops serving, and sends the last spans.
func (m *Monitor) Close() {
	if m.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = m.server.Shutdown(ctx) // Close ends what is left
		m.server.Close()
	}
	m.tracer.Close()
}

func (m *Monitor) addDispatcher(d *dispatch.Dispatcher, loop *chat.Loop) {
	m.metrics.WatchFleet(d.Fleet)
	m.Routes.Handle("/", console.New(console.Options{
		Conn: d.Conn, Logins: d.Logins(), Installation: d.Installation(), URL: m.consoleURL, Log: d.Log,
	}))
	gateway.Mount(m.Routes, gateway.Options{
		Conn: d.Conn, Authenticate: d.Authenticate, Rate: d.Config.HTTP.Rate, Concurrency: d.Config.HTTP.Concurrency,
		Extra: map[string]gateway.Handler{chat.Route: loop.Serve},
	})
	m.Ready.Set(keyring.Dispatcher, d.Ready)
}
