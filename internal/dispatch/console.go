package dispatch

import (
	"context"
	"strings"

	"github.com/sluice/sluice/internal/console/login"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/rpc"
	"github.com/sluice/sluice/wire"
)

// Logins returns the console's sessions.
func (d *Dispatcher) Logins() login.Store { return login.Store{Bucket: d.bus.Control} }

// Installation returns the tag in this installation's redaction markers.
func (d *Dispatcher) Installation() string { return d.registry.Installation }

func (d *Dispatcher) addConsoleVerbs(t verbTable) {
	t.on(ops.Open, d.countOpen)
	t.on(ops.Login, d.login)
	t.on(ops.Logout, func(ctx context.Context, operator string, _ ops.None) (ops.None, error) {
		return ops.None{}, d.Logins().EndAll(ctx, operator)
	})
}

func (d *Dispatcher) login(ctx context.Context, operator string, _ ops.None) (ops.LoginCode, error) {
	if d.ConsoleURL == "" {
		return ops.LoginCode{}, rpc.Errorf(wire.ErrorNotFound, "this dispatcher serves no console, because http.listen is off")
	}
	if err := d.audit(ctx, operator, string(ops.Login), "the console", ""); err != nil {
		return ops.LoginCode{}, err
	}
	code, expires, err := d.Logins().Issue(ctx, operator)
	// A browser sends no fragment, so neither a proxy's log nor a link preview gets the code.
	return ops.LoginCode{URL: d.ConsoleURL + "/login#" + code, Code: code, Expires: expires}, err
}

// logOutRevoked ends the sessions of the operator whom op revokes, if it revokes one.
func (d *Dispatcher) logOutRevoked(ctx context.Context, op ledger.Operation) error {
	if op.Action != "revoke-operator" {
		return nil
	}
	return d.Logins().EndAll(ctx, strings.TrimPrefix(op.Subject, "operator "))
}
