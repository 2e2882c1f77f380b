package keyring

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/wire"
)

// serviceAccount holds the streams and every internal subject.
const serviceAccount = "SLUICE"

// MaxPayload leaves room for the largest intent once it is escaped inside a ledger event.
const MaxPayload = 8 << 20

type object = map[string]any

// ServerConfig returns nats-server configuration with this keyring's accounts and permissions.
//
// Each agent and operator has an account of its own that imports only its subjects. NATS does
// not check a reply subject against permissions, so nothing weaker keeps one user from steering
// answers onto another's subjects.
func (k Keyring) ServerConfig() (string, error) {
	var services, provided []object
	accounts := object{}
	err := k.each(Services, func(_ string, c client.Context) {
		services = append(services, object{"user": c.User, "password": c.Password})
	})
	if err != nil {
		return "", err
	}
	err = k.each(Agents, func(name string, c client.Context) {
		accounts["AGENT_"+name] = confined(name, c,
			[]string{"sluice.intents." + name + ".*", "sluice.api." + name + ".*"}, "sluice.replies."+name+".>", wire.ToolSubject(name, "*"))
		provided = append(provided, object{"service": object{"account": "AGENT_" + name, "subject": wire.ToolSubject(name, "*")}})
	})
	if err != nil {
		return "", err
	}
	err = k.each(Operators, func(name string, c client.Context) {
		accounts["OPERATOR_"+name] = confined(name, c,
			[]string{"sluice.ops." + name + ".*", "sluice.intents.*.*", "sluice.api.*.*"}, "sluice.replies.>", "")
	})
	if err != nil {
		return "", err
	}
	accounts[serviceAccount] = object{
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

// confined returns a user's account. Calls, if set, is where only the services may send it requests.
func confined(name string, c client.Context, requests []string, replies, calls string) object {
	imports := []object{{"stream": object{"account": serviceAccount, "subject": replies}}}
	for _, subject := range requests {
		imports = append(imports, object{"service": object{"account": serviceAccount, "subject": subject}})
	}
	heard, permissions := []string{replies, InboxPrefix(name) + ".>"}, object{"publish": object{"allow": requests}}
	account := object{"imports": imports, "users": []object{{"user": c.User, "password": c.Password, "permissions": permissions}}}
	if calls != "" {
		heard, permissions["allow_responses"] = append(heard, calls), object{"max": 1, "expires": "1h"}
		account["exports"] = []object{{"service": calls, "accounts": []string{serviceAccount}, "response_threshold": "1h"}}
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
