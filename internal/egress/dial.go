package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/proxy"

	"github.com/sluice/sluice/internal/egress/hostlist"
)

const (
	connectTimeout = 30 * time.Second
	// attemptTimeout is how long one address may take while another has yet to be tried.
	attemptTimeout = 4 * time.Second
)

// via returns the upstream proxy for a destination, or nil.
func (s *Session) via(d *destination, scheme string) (*url.URL, error) {
	upstream, err := s.proxy.upstream(&url.URL{Scheme: scheme, Host: d.String()})
	if err != nil {
		err = errors.New("the worker's upstream proxy is not a URL") // which may hold a password
	}
	return upstream, err
}

// connect opens a connection that the job's addresses allow, and counts it. For the scheme http,
// one to an upstream HTTP proxy is left as it is, since many of those tunnel only to port 443.
func (s *Session) connect(d *destination, scheme string) (net.Conn, *row, error) {
	ctx, cancel := context.WithTimeout(s.ctx, connectTimeout)
	defer cancel()
	found, lookupErr := s.lookUp(ctx, d.host)
	permitted := slices.DeleteFunc(slices.Clone(found), func(address netip.Addr) bool {
		return hostlist.Private(address) && !s.addresses.Has(address.String(), d.port)
	})
	upstream, err := s.via(d, scheme)
	// An upstream proxy picks the address, so all must do. It may also know names that this host does not.
	if len(permitted) < len(found) && (len(permitted) == 0 || upstream != nil) {
		barred := slices.IndexFunc(found, func(address netip.Addr) bool { return !slices.Contains(permitted, address) })
		return nil, nil, s.record.refuse(d.target, found[barred].String(), reasonPrivate)
	}
	var conn net.Conn
	var dialled string
	switch {
	case err != nil:
	case upstream != nil:
		conn, err = s.proxy.through(ctx, upstream, d.target, scheme != "http")
	case len(found) == 0:
		err = cmp.Or(lookupErr, errors.New("the name has no address"))
	default:
		conn, dialled, err = s.proxy.dialAny(ctx, permitted, d.port)
	}
	row := s.record.allow(d.target, dialled)
	if err != nil && s.ctx.Err() == nil {
		s.record.fail(d.target, err.Error())
	}
	return conn, row, err
}

func (s *Session) lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, ok := hostlist.Address(cmp.Or(s.proxy.config.Resolve[host], host)); ok {
		return []netip.Addr{address}, nil
	}
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	found, err := s.proxy.Resolve(ctx, host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		err = errors.New("its name was not resolved: " + map[bool]string{true: "no such host", false: "no answer"}[failure.IsNotFound])
	}
	for i := range found {
		found[i] = found[i].Unmap()
	}
	return found, err
}

// dialAny dials the very addresses that were checked, so that a second lookup cannot swap them.
func (p *Proxy) dialAny(ctx context.Context, addresses []netip.Addr, port uint16) (conn net.Conn, dialled string, err error) {
	for i, address := range addresses {
		limit := attemptTimeout
		if i == len(addresses)-1 {
			limit = connectTimeout
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		conn, err = p.Dial(attempt, netip.AddrPortFrom(address, port))
		cancel()
		if dialled = address.String(); err == nil || ctx.Err() != nil {
			break
		}
	}
	return conn, dialled, err
}

func isSOCKS(upstream *url.URL) bool { return strings.HasPrefix(upstream.Scheme, "socks5") }

// through connects by way of an upstream proxy, which the operator named and is not checked.
func (p *Proxy) through(ctx context.Context, upstream *url.URL, t target, tunnel bool) (_ net.Conn, err error) {
	var conn net.Conn
	defer func() {
		if err != nil {
			err = fmt.Errorf("upstream proxy: %w", err)
		}
	}()
	switch {
	case isSOCKS(upstream):
		dialer, err := proxy.FromURL(upstream, new(net.Dialer))
		if err != nil {
			return nil, err
		}
		return dialer.(proxy.ContextDialer).DialContext(ctx, "tcp", t.String())
	case upstream.Scheme == "https":
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: p.roots()}}
		conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), "443")))
	default:
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(upstream.Hostname(), cmp.Or(upstream.Port(), "80")))
	}
	if err != nil || !tunnel {
		return conn, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: t.String()}, Host: t.String(), Header: http.Header{}}
	if upstream.User != nil {
		password, _ := upstream.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+basicToken(upstream.User.Username(), password))
	}
	reader := bufio.NewReader(conn)
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(reader, request)
	}
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &bufferedConn{conn, reader}, nil
}

func basicToken(user, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
}
