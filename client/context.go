package client

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/nats-io/nats.go"
)

// Context says how to reach NATS as one user. Its JSON is a NATS CLI context.
type Context struct {
	URL         string `json:"url"`
	User        string `json:"user,omitzero"`
	Password    string `json:"password,omitzero"`
	InboxPrefix string `json:"inbox_prefix,omitzero"`
	// Creds, CA, Cert and Key are file paths.
	Creds string `json:"creds,omitzero"`
	CA    string `json:"ca,omitzero"`
	Cert  string `json:"cert,omitzero"`
	Key   string `json:"key,omitzero"`
}

// LoadContext reads a context file, such as agents/default.json in the state folder.
func LoadContext(path string) (Context, error) {
	var c Context
	data, err := os.ReadFile(path)
	if err != nil {
		return c, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &c); err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Dial connects to NATS, and from then on reconnects for as long as it takes.
func (c Context) Dial(extra ...nats.Option) (*nats.Conn, error) {
	// By default it would take minutes to leave a server that hangs.
	options := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.PingInterval(5 * time.Second)}
	if c.Password != "" {
		options = append(options, nats.UserInfo(c.User, c.Password))
	}
	if c.InboxPrefix != "" {
		options = append(options, nats.CustomInboxPrefix(c.InboxPrefix))
	}
	if c.Creds != "" {
		options = append(options, nats.UserCredentials(c.Creds))
	}
	if c.CA != "" {
		options = append(options, nats.RootCAs(c.CA))
	}
	if c.Cert != "" {
		options = append(options, nats.ClientCert(c.Cert, c.Key))
	}
	options = append(options, extra...)
	conn, err := nats.Connect(c.URL, options...)
	// A server that reloads its users drops those who are logging in at that moment.
	for attempt := 0; attempt < 2 && cutShort(err); attempt++ {
		conn, err = nats.Connect(c.URL, options...)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	return conn, nil
}

func cutShort(err error) bool {
	broken, isNetwork := errors.AsType[*net.OpError](err)
	return errors.Is(err, io.EOF) || errors.Is(err, nats.ErrAuthorization) || isNetwork && broken.Op != "dial" && !broken.Timeout()
}
