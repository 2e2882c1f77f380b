package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/egress/hostlist"
)

// From the SSH agent protocol.
const (
	agentFailure    = 5
	agentListKeys   = 11
	agentSign       = 13
	agentExtension  = 27
	maxAgentMessage = 256 << 10
)

// serveAgent lends the worker's SSH agent for listing keys and signing. The job cannot add,
// remove or lock keys.
func (s *Session) serveAgent(conn net.Conn) {
	s.attend(conn, func() {
		agent, err := new(net.Dialer).DialContext(s.ctx, "unix", s.proxy.config.SSHAgent)
		if err != nil {
			return
		}
		defer agent.Close()
		defer s.closeWithSession(agent)()
		for {
			request, err := readAgentMessage(conn)
			if err != nil {
				return
			}
			reply := []byte{0, 0, 0, 1, agentFailure}
			// Binding a session is how ssh honours the hosts that a key was restricted to.
			if kind, body := request[4], request[5:]; kind == agentListKeys || kind == agentSign ||
				kind == agentExtension && bytes.HasPrefix(body, []byte("\x00\x00\x00\x18session-bind@openssh.com")) {
				if _, err = agent.Write(request); err == nil {
					reply, err = readAgentMessage(agent)
				}
			}
			if err != nil {
				return
			}
			if _, err := conn.Write(reply); err != nil {
				return
			}
		}
	})
}

// readAgentMessage returns a message with its four bytes of length.
func readAgentMessage(from io.Reader) ([]byte, error) {
	message := make([]byte, 4)
	if _, err := io.ReadFull(from, message); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(message)
	if size == 0 || size > maxAgentMessage {
		return nil, errors.New("not an SSH agent's message")
	}
	message = append(message, make([]byte, size)...)
	_, err := io.ReadFull(from, message[4:])
	return message, err
}

// knownHosts returns the worker's host keys, without the lines that name only other hosts than the job's.
func (s *Session) knownHosts() string {
	data, _ := os.ReadFile(s.proxy.config.KnownHosts) // without it, ssh says that it knows no key
	var kept strings.Builder
	for line := range strings.Lines(string(data)) {
		words := strings.Fields(line)
		if len(words) < 3 || words[0][0] == '#' || strings.ContainsRune(line, 0) {
			continue
		}
		// A marker, a hash and a pattern cannot be matched here, and give little away.
		if strings.ContainsAny(words[0], "@|*?") || slices.ContainsFunc(hostlist.Of(strings.Split(words[0], ",")...),
			func(e hostlist.Entry) bool { return s.hosts.Has(e.Host(), e.Port) }) {
			kept.WriteString(strings.Join(words, " ") + "\n")
		}
	}
	return kept.String()
}
