package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/internal/sandbox"
)

// servicePortal leads from a port of the sandbox's loopback to a service.
func (s *Session) servicePortal(service config.Service) sandbox.Portal {
	d := s.newDestination(target{hostlist.ServicePrefix + service.Name, uint16(service.Port)})
	return sandbox.Portal{Network: "tcp", Address: net.JoinHostPort(proxyHost, strconv.Itoa(service.Port)), Serve: func(client net.Conn) {
		s.attend(client, func() {
			if d.announce() != nil {
				_ = s.record.refuse(d.target, "", reasonUnrecorded)
				return
			}
			// The operator named the address, so it is not checked.
			ctx, cancel := context.WithTimeout(s.ctx, connectTimeout)
			defer cancel()
			server, err := new(net.Dialer).DialContext(ctx, "tcp", service.Address)
			if err == nil {
				address, _, _ := net.SplitHostPort(server.RemoteAddr().String())
				s.join(client, server, s.record.allow(d.target, address), func() (io.Reader, error) { return client, nil })
			} else if s.record.allow(d.target, ""); s.ctx.Err() == nil {
				s.record.fail(d.target, err.Error())
			}
		})
	}}
}

var refusedConnection = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i).*(?:connection refused|ECONNREFUSED|(?:failed to|n't) connect).*`)
})

// ServiceHint returns advice if a command's output shows that it tried the port of one of these
// services, which it did not have, and otherwise "".
func ServiceHint(services []config.Service, outputs ...string) string {
	for _, service := range services {
		for _, text := range outputs {
			for _, line := range refusedConnection().FindAllString(text[max(0, len(text)-hintBytes):], -1) {
				if numbers := strings.FieldsFunc(line, func(r rune) bool { return r < '0' || r > '9' }); slices.Contains(numbers, strconv.Itoa(service.Port)) {
					return fmt.Sprintf("localhost is the sandbox's own; to reach the host's %s on port %d, %s",
						service.Name, service.Port, askFor(hostlist.ServicePrefix+service.Name))
				}
			}
		}
	}
	return ""
}
