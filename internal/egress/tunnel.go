package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/internal/textsafe"
)

// From RFC 1928.
const (
	socksVersion                             = 5
	socksNoAuth, socksNoMethod               = 0, 0xff
	socksConnect                             = 1
	socksIPv4, socksName, socksIPv6          = 1, 3, 4
	socksGranted, socksRefused, socksFailed  = 0, 2, 4
	socksUnknownCommand, socksUnknownAddress = 7, 8
)

const (
	maxConnectLines = 100
	tlsHandshake    = 0x16
)

// bufferedConn is a connection of which a reader may have taken the start.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// WriteTo hands the bare connections to io.Copy, which then splices.
func (c *bufferedConn) WriteTo(w io.Writer) (int64, error) {
	start, err := io.CopyN(w, c.reader, int64(c.reader.Buffered()))
	if err != nil {
		return start, err
	}
	rest, err := io.Copy(w, c.Conn)
	return start + rest, err
}

func bare(conn net.Conn) net.Conn {
	if buffered, ok := conn.(*bufferedConn); ok {
		return buffered.Conn
	}
	return conn
}

func (s *Session) serveConnect(client *bufferedConn) {
	var words []string
	for i := 0; ; i++ {
		line, err := client.reader.ReadSlice('\n')
		if err != nil || i == maxConnectLines {
			return
		}
		if i == 0 {
			words = append(strings.Fields(string(line)), "")
		} else if len(bytes.TrimSpace(line)) == 0 {
			break
		}
	}
	host, port, _ := net.SplitHostPort(words[1]) // admit refuses what does not split
	s.tunnel(client, host, port, func(err error) {
		if err == nil {
			fmt.Fprint(client, "HTTP/1.1 200 Connection established\r\n\r\n")
			return
		}
		// Of a failed CONNECT, most clients show only the status line.
		status, text := explain(err)
		text = textsafe.Visible(text)
		fmt.Fprintf(client, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%[2]s\n", status, text, len(text)+1)
	})
}

func (s *Session) serveSOCKS(client *bufferedConn) {
	var broken error
	read := func(n byte) []byte {
		data := make([]byte, n)
		if broken == nil {
			_, broken = io.ReadFull(client, data)
		}
		return data
	}
	answer := func(code byte) { _, _ = client.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0}) }
	if methods := read(read(2)[1]); broken != nil || !slices.Contains(methods, socksNoAuth) {
		_, _ = client.Write([]byte{socksVersion, socksNoMethod})
		return
	}
	_, broken = client.Write([]byte{socksVersion, socksNoAuth})
	var host string
	request := read(4)
	switch request[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	case socksName:
		host = string(read(read(1)[0]))
	default:
		answer(socksUnknownAddress)
		return
	}
	port := strconv.Itoa(int(binary.BigEndian.Uint16(read(2))))
	if broken != nil || request[1] != socksConnect {
		answer(socksUnknownCommand)
		return
	}
	s.tunnel(client, host, port, func(err error) {
		if _, refused := errors.AsType[*refusal](err); refused {
			answer(socksRefused)
		} else if err != nil {
			answer(socksFailed)
		} else {
			answer(socksGranted)
		}
	})
}

// tunnel joins a client to a host, after answer has told it whether that will happen.
func (s *Session) tunnel(client *bufferedConn, host, port string, answer func(error)) {
	_ = client.SetReadDeadline(time.Time{}) // fails only once closed
	d, err := s.admit(host, port)
	if err != nil {
		answer(err)
		return
	}
	if d.credential != nil {
		answer(nil)
		s.intercept(client, d)
		return
	}
	server, row, err := s.connect(d, "https")
	if answer(err); err != nil {
		return
	}
	s.join(client, server, row, func() (io.Reader, error) {
		hello, err := s.checkHello(client, d)
		return io.MultiReader(bytes.NewReader(hello), client), err
	})
}

// join passes bytes both ways, counts them, and closes server. upload returns what the client sends.
func (s *Session) join(client, server net.Conn, row *row, upload func() (io.Reader, error)) {
	defer server.Close()
	defer s.closeWithSession(server)()
	finish := func(to net.Conn, err error) {
		if half, ok := bare(to).(interface{ CloseWrite() error }); err != nil || ok && half.CloseWrite() != nil || !ok && to == client {
			client.Close()
			server.Close()
		}
	}
	var uploading sync.WaitGroup
	uploading.Go(func() {
		var sent int64
		from, err := upload()
		if err == nil {
			sent, err = io.Copy(bare(server), from)
		}
		row.sent.Add(sent)
		finish(server, err)
	})
	received, err := io.Copy(bare(client), server)
	row.received.Add(received)
	finish(client, err)
	uploading.Wait()
}

// checkHello reads the client's first message if it starts TLS. Many sites share the addresses of
// one CDN, so the name that it asks for there must be among the job's hosts too.
func (s *Session) checkHello(client *bufferedConn, d *destination) ([]byte, error) {
	if first, err := client.reader.Peek(1); err != nil || first[0] != tlsHandshake {
		return nil, nil
	}
	var hello bytes.Buffer
	var name *string
	_ = tls.Server(listenOnly{client, io.TeeReader(client, &hello)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			name = new(strings.ToLower(info.ServerName))
			return nil, errors.ErrUnsupported // ends the handshake
		},
	}).Handshake()
	switch {
	case name != nil && (*name == "" || s.hosts.Has(*name, d.port)):
		return hello.Bytes(), nil
	case name != nil && hostlist.ValidName(*name):
		return nil, s.record.refuse(target{*name, d.port}, "", reasonNotGiven)
	}
	return nil, s.record.refuse(target{host: "?"}, "", reasonMalformed)
}

// listenOnly drops what is written to it.
type listenOnly struct {
	net.Conn
	from io.Reader
}

func (c listenOnly) Read(p []byte) (int, error)  { return c.from.Read(p) }
func (c listenOnly) Write(p []byte) (int, error) { return len(p), nil }

// intercept plays the host to the client, so as to add a credential to each request.
func (s *Session) intercept(client net.Conn, d *destination) {
	certificate, err := s.authority.certify(d.host)
	if err != nil {
		return
	}
	out := &gatherer{Conn: client}
	conn := tls.Server(out, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"http/1.1"}})
	if conn.HandshakeContext(s.ctx) != nil {
		_ = s.record.refuse(d.target, "", reasonUntrusting)
		return
	}
	s.serveRequests(conn, func(w http.ResponseWriter, r *http.Request) {
		defer out.gather()()
		s.forwardWithCredential(w, r, d)
	})
}
