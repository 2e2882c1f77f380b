package egress

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/egress/hostlist"
)

// hintBytes is how much of the end of a stream is searched.
const hintBytes = 4 << 10

// symptoms are what common tools and runtimes print where there is no network.
var symptoms = []string{
	"failure in name resolution", "Name or service not known", "ould not resolve host", "ouldn't resolve host", "unable to resolve host",
	"EAI_AGAIN", "ENOTFOUND", "ENETUNREACH", "etwork is unreachable", "dial tcp: lookup ", "UnknownHostException",
}

var hostInError = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:resolve host(?:name| address)?:? ['‘]?|EAI_AGAIN |ENOTFOUND |dial tcp: lookup |UnknownHostException: |Pool\(host=')([\w.-]+\.[a-z]{2,})`)
})

// Hint returns advice if a command's output shows that it tried the network directly, and
// otherwise "". proxied says that the job had a session.
func Hint(proxied bool, outputs ...string) string {
	for _, text := range outputs {
		text = text[max(0, len(text)-hintBytes):]
		if !proxied && strings.Contains(text, "go: downloading ") && strings.Contains(text, "read-only file system") {
			return "Go needs a module that the host's read-only cache lacks; run `go mod download`, which asks for the network and gets a cache of its own"
		}
		if !slices.ContainsFunc(symptoms, func(symptom string) bool { return strings.Contains(text, symptom) }) {
			continue
		}
		if proxied {
			return "a program seems to have tried the network directly; the only way out is the proxy in $https_proxy, which also speaks SOCKS5"
		}
		const lead = "the command seems to have tried the network, which the job did not have; to ask for it, "
		if found := hostInError().FindStringSubmatch(text); found != nil && hostlist.ValidName(strings.ToLower(found[1])) {
			return lead + askFor(strings.ToLower(found[1]))
		}
		return lead + `send the command again with the host names in "hosts"`
	}
	return ""
}
