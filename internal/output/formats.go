package output

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
)

// A token is a fixed prefix and a body.
type token struct {
	kind     string
	prefixes string // with spaces between them
	body     class
	least    int // the body's shortest length
	// A prefix that also occurs in ordinary text needs more evidence.
	evidence evidence
}

type evidence int

const (
	prefixAlone evidence = iota
	wordStart            // it starts a word
	exactLength          // and the body is a whole word of the least length
	randomBody           // it starts a word, and the body looks random
)

func formatRules() []rule {
	rules := []rule{
		{"eyJ", "jwt", findJWT},
		{pemBegin, "private-key", findPrivateKey},
		urlPasswordRule("://"), urlPasswordRule(`:\/\/`),
		{"authorization", "authorization", findAuthorization},
	}
	for _, format := range []token{
		{"github-token", "ghp_ gho_ ghu_ ghr_", alphanumeric, 30, prefixAlone},
		{"github-token", "ghs_ github_pat_", dotted, 36, prefixAlone},
		{"gitlab-token", "glpat- gldt- glrt- glptt- glcbt- gloas-", dotted, 20, prefixAlone},
		{"aws-key-id", "AKIA ASIA ABIA ACCA", upperOrDigit, 16, exactLength},
		{"google-key", "AIza", base64URL, 35, exactLength},
		{"google-key", "ya29. GOCSPX-", dotted, 24, prefixAlone},
		{"slack-token", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxc- xoxe- xapp-1-", base64URL, 20, prefixAlone},
		{"slack-webhook", "hooks.slack.com/services/", base64Std, 40, prefixAlone},
		{"stripe-key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", alphanumeric, 20, wordStart},
		{"anthropic-key", "sk-ant-", base64URL, 24, prefixAlone},
		{"openai-key", "sk-proj- sk-svcacct- sk-admin-", base64URL, 24, wordStart},
		{"openai-key", "sk-", alphanumeric, 48, exactLength},
		{"api-key", "sk- xai- gsk_ pplx-", base64URL, 32, randomBody},
		{"npm-token", "npm_", alphanumeric, 36, wordStart},
		{"pypi-token", "pypi-AgE", base64URL, 40, prefixAlone},
		{"huggingface-token", "hf_", alphanumeric, 34, wordStart},
		{"docker-token", "dckr_pat_ dckr_oat_", base64URL, 24, prefixAlone},
		{"digitalocean-token", "dop_v1_ doo_v1_ dor_v1_", alphanumeric, 64, prefixAlone},
		{"shopify-token", "shpat_ shpss_ shpca_", alphanumeric, 32, prefixAlone},
		{"sendgrid-key", "SG.", dotted, 66, randomBody},
		{"vault-token", "hvs. hvb.", base64URL, 24, randomBody},
		{"tailscale-key", "tskey-", base64URL, 32, randomBody},
		{"age-key", "AGE-SECRET-KEY-1", upperOrDigit, 58, prefixAlone},
		{"nats-seed", "SUA SAA SOA SNA SCA SXA", upperOrDigit, 55, exactLength},
		{"private-key", encodedKeyHeaders(), base64Std, 64, prefixAlone},
	} {
		for prefix := range strings.FieldsSeq(format.prefixes) {
			rules = append(rules, format.rule(prefix))
		}
	}
	for name := range strings.FieldsSeq("secret_access_key secretaccesskey aws_secret_key session_token sessiontoken") {
		rules = append(rules, assignmentRule(name, "aws-secret", base64Std, 40, mixesCase))
	}
	for name := range strings.FieldsSeq("api_key apikey client_secret clientsecret access_token auth_token authtoken refresh_token private_token accountkey bearer") {
		rules = append(rules, assignmentRule(name, "api-key", bearer, 20, looksRandom))
	}
	for name := range strings.FieldsSeq("PASSWORD PASSWD SECRET TOKEN API_KEY SECRET_KEY ACCESS_KEY") {
		rules = append(rules, variableRule(name))
	}
	return rules
}

func (t token) rule(prefix string) rule {
	return rule{prefix, t.kind, func(s *scanner, i int) int {
		if t.evidence != prefixAlone && !startsWord(s.data[:i]) {
			return 0
		}
		if s.start = i; !s.has(i, prefix) {
			return 0
		}
		start, limit := i+len(prefix), maxToken
		if t.evidence == exactLength {
			limit = t.least + 1
		}
		end := s.value(t.body, start, limit)
		switch {
		case end-start < t.least,
			t.evidence == exactLength && (end-start > t.least || isAlphanumeric(s.at(end))),
			t.evidence == randomBody && !looksRandom(s.data[start:end]):
			return 0
		}
		return end
	}}
}

// value is like run, but leaves out a full stop at the end.
func (s *scanner) value(c class, i, limit int) int {
	end := s.run(c, i, limit)
	if end > i && s.data[end-1] == '.' {
		end--
	}
	return end
}

// encodedKeyHeaders returns how PEM keys start in base64, as in kubeconfig files.
func encodedKeyHeaders() string {
	var prefixes []string
	for _, algorithm := range []string{"", "RSA ", "EC ", "OPENSSH "} {
		header := pemBegin + algorithm + "PRIVATE KEY"
		prefixes = append(prefixes, base64.StdEncoding.EncodeToString([]byte(header[:len(header)/3*3])))
	}
	return strings.Join(prefixes, " ")
}

// findJWT looks for two JSON objects in base64 with a dot between them.
func findJWT(s *scanner, i int) int {
	const leastPart = 12
	if !startsWord(s.data[:i]) {
		return 0
	}
	if s.start = i; !s.has(i, "eyJ") {
		return 0
	}
	dot := s.run(base64URL, i, maxToken)
	if dot-i < leastPart || !s.has(dot, ".ey") {
		return 0
	}
	if end := s.value(dotted, dot, maxToken); end-dot >= leastPart {
		return end
	}
	return 0
}

func urlPasswordRule(slashes string) rule {
	const maxUser, maxPassword = 256, 2048
	return rule{slashes, "url-password", func(s *scanner, i int) int {
		if !s.has(i, slashes) {
			return 0
		}
		colon := s.run(urlUser, i+len(slashes), maxUser)
		if s.at(colon) != ':' {
			return 0
		}
		s.start = colon + 1
		rest := s.data[s.start:s.run(urlPassword, s.start, maxPassword)]
		password := rest[:max(0, bytes.LastIndexByte(rest, '@'))]
		if isPlaceholder(password) {
			return 0
		}
		return s.start + len(password)
	}}
}

// afterName returns where the value starts in `name=value`, `"name": "value"`, `name value` and
// the like, or 0 if name is not at i.
func (s *scanner) afterName(i int, name string) int {
	const maxSeparator = 32
	if !s.hasName(i, name) {
		return 0
	}
	if start := s.run(separator, i+len(name), maxSeparator); start > i+len(name) {
		return start
	}
	return 0
}

// assignmentRule finds a value that only its name gives away.
func assignmentRule(name, kind string, body class, least int, plausible func([]byte) bool) rule {
	return rule{name, kind, func(s *scanner, i int) int {
		start := s.afterName(i, name)
		if start == 0 {
			return 0
		}
		s.start = start
		end := s.value(body, start, maxToken)
		if end-start < least || s.at(end) == '(' || !plausible(s.data[start:end]) {
			return 0
		}
		return end
	}}
}

func findAuthorization(s *scanner, i int) int {
	const least, long = 8, 32
	scheme := s.afterName(i, "authorization")
	if scheme == 0 {
		return 0
	}
	for _, name := range []string{"bearer ", "basic ", "token ", "apikey ", "negotiate ", "bot "} {
		if !s.hasName(scheme, name) {
			continue
		}
		s.start = scheme + len(name)
		value := s.data[s.start:s.value(bearer, s.start, maxToken)]
		encoded := name == "basic " && len(value)%4 == 0 && mixesCase(value)
		if len(value) >= least && (encoded || mixesLettersAndDigits(value) || len(value) >= long && !isPlaceholder(value)) {
			return s.start + len(value)
		}
	}
	return 0
}

// variableRule finds NAME=value as env and .env files have it, and "NAME": "value" as an intent's
// env does. Source code has spaces around its = or names in lower case.
func variableRule(name string) rule {
	joiners := []string{`="`, `='`, `=\"`, `":"`, `": "`, "="}
	return rule{name, "secret", func(s *scanner, i int) int {
		if !s.has(i, name) {
			return 0
		}
		form := slices.IndexFunc(joiners, func(joiner string) bool { return s.has(i+len(name), joiner) })
		if form < 0 {
			return 0
		}
		start := i + len(name) + len(joiners[form])
		s.start = start
		end := s.run(shellWord, start, maxToken)
		value := sample(s.data[start:end])
		// What follows may be the next command, and hiding that would mislead whoever reads it.
		if stop := bytes.IndexAny(value, ";|&"); stop >= 0 && joiners[form] == "=" {
			value, end = value[:stop], start+stop
		}
		if !looksLikeSecret(value) || !mixesLettersAndDigits(value) || slices.Contains(value, '(') || slices.Contains(value, '[') {
			return 0
		}
		return end
	}}
}
