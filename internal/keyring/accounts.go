package keyring

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/wire"
)

// ServiceAccount holds the streams and every internal subject.
const ServiceAccount = "SLUICE"

// MaxPayload leaves room for the largest intent once it is escaped inside a ledger event.
const MaxPayload = 8 << 20

// CallTime is how long an agent that provides a tool may take to answer a call.
const CallTime = time.Hour

type object = map[string]any

// Account confines one agent or operator to its own subjects. NATS does not check a reply subject against
// permissions, so nothing weaker keeps one user from steering answers onto another's subjects.
type Account struct {
	Name string
	// Requests are imported from the services as a service, and Replies as a stream.
	Requests []string
	Replies  string
	// Calls, if set, is where only the services may send it requests, to be answered within [CallTime].
	Calls string

	owner string
	login client.Context
}

// Accounts returns those of the agents and operators.
func (k Keyring) Accounts() (accounts []Account, err error) {
	err = k.each(Agents, func(name string, c client.Context) {
		accounts = append(accounts, Account{
			Name: "AGENT_" + name, Requests: []string{"sluice.intents." + name + ".*", "sluice.api." + name + ".*"},
			Replies: "sluice.replies." + name + ".>", Calls: wire.ToolSubject(name, "*"), owner: name, login: c,
		})
	})
	if err != nil {
		return nil, err
	}
	err = k.each(Operators, func(name string, c client.Context) {
		accounts = append(accounts, Account{
			Name: "OPERATOR_" + name, Requests: []string{"sluice.ops." + name + ".*", "sluice.intents.*.*", "sluice.api.*.*"},
			Replies: "sluice.replies.>", owner: name, login: c,
		})
	})
	return accounts, err
}

// ServerConfig returns nats-server configuration with these accounts and that of the services.
func (k Keyring) ServerConfig(confined []Account) (string, error) {
	var services, provided []object
	accounts := object{}
	err := k.each(Services, func(_ string, c client.Context) {
		services = append(services, object{"user": c.User, "password": c.Password})
	})
	if err != nil {
		return "", err
	}
	for _, account := range confined {
		if accounts[account.Name] = account.config(); account.Calls != "" {
			provided = append(provided, object{"service": object{"account": account.Name, "subject": account.Calls}})
		}
	}
	accounts[ServiceAccount] = object{
		"jetstream": "enabled",
		"users":     services,
		"imports":   provided,
		"exports": []object{
			{"service": "sluice.intents.*.*"},
			// A run request is answered when its job ends, which can be hours later.
			{"service": "sluice.api.*.*", "response_threshold": "6h"},
			{"service": "sluice.ops.*.*", "response_threshold": "10m"},
			{"stream": "sluice.replies.>"},
		},
	}
	text, err := json.Marshal(accounts, json.Deterministic(true), jsontext.WithIndent("  "))
	return fmt.Sprintf("max_payload: %d\naccounts: %s\n", MaxPayload, text), err
}

func (a Account) config() object {
	imports := []object{{"stream": object{"account": ServiceAccount, "subject": a.Replies}}}
	for _, subject := range a.Requests {
		imports = append(imports, object{"service": object{"account": ServiceAccount, "subject": subject}})
	}
	heard, permissions := []string{a.Replies, InboxPrefix(a.owner) + ".>"}, object{"publish": object{"allow": a.Requests}}
	account := object{"imports": imports, "users": []object{{"user": a.login.User, "password": a.login.Password, "permissions": permissions}}}
	if a.Calls != "" {
		heard, permissions["allow_responses"] = append(heard, a.Calls), object{"max": 1, "expires": CallTime.String()}
		account["exports"] = []object{{"service": a.Calls, "accounts": []string{ServiceAccount}, "response_threshold": CallTime.String()}}
	}
	permissions["subscribe"] = object{"allow": heard}
	return account
}

// MayAnswer reports whether a service may send an answer to this reply subject. Across accounts
// the server has replaced it with one that leads only back to the caller.
func MayAnswer(caller, reply string) bool {
	prefix, _, _ := strings.Cut(reply, ".")
	return prefix == "_R_" || prefix == "_INBOX" || prefix == InboxPrefix(caller)
}
