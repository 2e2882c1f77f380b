package dispatch

import (
	"crypto/subtle"

	"github.com/sluice/sluice/internal/keyring"
)

// Authenticate returns the agent whose bearer token this is at present.
func (d *Dispatcher) Authenticate(token string) (name string, ok bool) {
	name, ok = keyring.TokenAgent(token)
	agent, known := d.registry.Agents.Get(name)
	matches := subtle.ConstantTimeCompare([]byte(agent.TokenHash), []byte(keyring.HashToken(token))) == 1
	return name, ok && known && matches && !agent.Revoked
}
