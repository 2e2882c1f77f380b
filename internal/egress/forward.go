package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ledger"
)

const (
	maxHeaderBytes = 256 << 10
	copyBytes      = 256 << 10
	idleTimeout    = 30 * time.Second
	maxIdle        = 16
)

type copyBuffers struct{ sync.Pool }

func (p *copyBuffers) Get() []byte {
	if buffer, ok := p.Pool.Get().(*[copyBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBytes)
}

func (p *copyBuffers) Put(buffer []byte) { p.Pool.Put((*[copyBytes]byte)(buffer)) }

var buffers copyBuffers

// silent keeps what clients and servers sent out of the worker's log.
func silent() *log.Logger { return log.New(io.Discard, "", 0) }

// serveRequests returns once the connection is closed and its last request has been handled.
func (s *Session) serveRequests(conn net.Conn, handle http.HandlerFunc) {
	server := http.Server{
		Handler: handle, ErrorLog: silent(), MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return s.ctx },
	}
	closed := make(chan struct{})
	_ = server.Serve(&oneClient{conn: &watchedConn{conn, sync.OnceFunc(func() { close(closed) })}, closed: closed})
}

// watchedConn tells when it is closed.
type watchedConn struct {
	net.Conn
	onClose func()
}

func (c *watchedConn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}

// ReadFrom lets the server splice.
func (c *watchedConn) ReadFrom(r io.Reader) (int64, error) { return io.Copy(bare(c.Conn), r) }

// oneClient is a listener that yields one connection, and fails once that is closed.
type oneClient struct {
	conn   net.Conn
	taken  bool
	closed chan struct{}
}

func (l *oneClient) Accept() (net.Conn, error) {
	if !l.taken {
		l.taken = true
		return l.conn, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

func (l *oneClient) Close() error   { return nil }
func (l *oneClient) Addr() net.Addr { return l.conn.LocalAddr() }

// forward passes on a request that names a whole URL. Only one for https can get a credential.
func (s *Session) forward(w http.ResponseWriter, r *http.Request) {
	port := map[string]string{"http": "80", "https": "443"}[r.URL.Scheme]
	if port == "" {
		http.Error(w, "sluice: this is a proxy; ask it for an http:// URL, or for a tunnel on a new connection", http.StatusBadRequest)
		return
	}
	d, err := s.admit(r.URL.Hostname(), cmp.Or(r.URL.Port(), port))
	switch {
	case err != nil:
		status, text := explain(err)
		http.Error(w, text, status)
	case r.URL.Scheme == "http":
		s.forwardPlain(w, r, d)
	case d.credential != nil:
		s.forwardWithCredential(w, r, d)
	default:
		s.relay(d, d.secure(), nil).ServeHTTP(w, r)
	}
}

// relay returns a handler that passes requests on as they came. hide may be nil.
func (s *Session) relay(d *destination, transport http.RoundTripper, hide *masker) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Transport: transport, BufferPool: &buffers, ErrorLog: silent(), FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			status, text := explain(err)
			if status != http.StatusForbidden && r.Context().Err() == nil {
				s.record.fail(d.target, hide.text(err.Error()))
			}
			http.Error(w, hide.text(text), status)
		},
	}
}

func (s *Session) forwardWithCredential(w http.ResponseWriter, r *http.Request, d *destination) {
	if r.Method == http.MethodTrace || r.Method == http.MethodConnect {
		http.Error(w, "sluice: "+r.Method+" is not passed on with a credential", http.StatusMethodNotAllowed)
		return
	}
	c, added := d.credential, false
	// The relay panics when a client hangs up in the middle of an answer.
	defer func() {
		if added {
			s.record.amend(d.target, func(row *ledger.Connection) { row.Credential = c.Name })
		}
	}()
	relay := s.relay(d, d.secure(), c.masker)
	relay.Rewrite = func(r *httputil.ProxyRequest) {
		// Whatever the client calls the host, the request is for the one that the credential belongs to.
		r.Out.URL = &url.URL{Scheme: "https", Host: d.authority(), Path: r.In.URL.Path, RawPath: r.In.URL.RawPath, RawQuery: r.In.URL.RawQuery}
		r.Out.Host = ""
		// The answer must be one that can be searched. The transport asks for gzip, and unpacks it.
		for _, name := range []string{"Accept-Encoding", "Upgrade", "Connection"} {
			r.Out.Header.Del(name)
		}
		added = c.addTo(r.Out.Header)
	}
	relay.ModifyResponse = c.masker.response
	relay.ServeHTTP(maskedWriter{w, c.masker}, r)
}

// authority is the destination as a URL for https has it.
func (d *destination) authority() string {
	text := d.String()
	if d.port == httpsPort {
		return text[:len(text)-len(":443")]
	}
	return text
}

// transport sends requests of one scheme to one destination, whatever their URLs say.
func (s *Session) transport(d *destination, scheme string) http.RoundTripper {
	transport := &http.Transport{
		DisableCompression: scheme == "http" || d.credential == nil, MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: idleTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes, TLSHandshakeTimeout: connectTimeout, ExpectContinueTimeout: time.Second,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, row, err := s.connect(d, scheme)
			if err != nil {
				return nil, err
			}
			return &serverConn{Conn: conn, row: row, release: s.closeWithSession(conn)}, nil
		},
	}
	if scheme == "https" {
		transport.TLSClientConfig = &tls.Config{RootCAs: s.proxy.roots(), ServerName: d.host}
	} else if upstream, _ := s.via(d, scheme); upstream != nil && !isSOCKS(upstream) {
		// Any TLS to the upstream proxy is already part of the connection.
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: upstream.Host, User: upstream.User})
	}
	return transport
}
