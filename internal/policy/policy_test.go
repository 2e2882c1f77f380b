package policy

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sluice/sluice/internal/shell"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

func parse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// uncommentedStarter is the starter file with its suggestions switched on.
func uncommentedStarter() string {
	return regexp.MustCompile(`(?m)^#  `).ReplaceAllString(Starter, "  ")
}

func TestShippedFilesHoldToTheirExamples(t *testing.T) {
	for _, text := range []string{"stand_alone: true\n" + builtinRules, Starter, uncommentedStarter()} {
		if p := parse(t, text); p.Checked() == 0 {
			t.Error("nothing was checked")
		}
	}
}

// The file's own tests are the assertions.
const teamPolicy = `
disable: [halt]
programs:
  shopctl:
    kind: read
    options: {write: --out, host: --server}
    commands: {deploy: {kind: run, tags: other-system}}
  git: {commands: {lg: {kind: read}}}
rules:
  - {name: docs-host, decision: allow, match: {reaches: ["*.example.com", "preset:npm"]}}
  - {name: no-admin, decision: deny, reason: r, match: {reaches: [admin.example.com]}}
  - {name: no-force, decision: deny, reason: r, match: {programs: [git], subcommands: [push], flags: [-f, --force*]}}
  - {name: look, decision: allow, match: {programs: [kubectl], subcommands: [get, rollout status]}, overrides: [other-system]}
  - {name: exports, decision: allow, match: {writes: [/data/exports/]}, overrides: [outside-write]}
  - {name: keep, decision: approve, reason: r, match: {deletes: [db/migrations/]}}
  - {name: drop, decision: deny, reason: r, match: {programs: [psql], args: ["*DROP *"]}}
  - {name: many, decision: deny, reason: r, match: {programs: [touch], when: "size(writes) > 2 && agent != 'lead'"}}
  - {name: broken-deny, decision: deny, reason: r, match: {programs: [one], when: "args[3] == 'x'"}}
  - {name: broken-allow, decision: allow, match: {programs: [docker], when: "args[3] == 'x'"}, overrides: [other-system]}
  - {name: prod, decision: deny, reason: r, match: {targets: [prod-*], workspaces: [shop], agents: ["!lead"], kinds: ["!read"]}}
  - name: night
    decision: approve
    reason: r
    match: {agents: [owl], hours: {days: [Mon, tue], from: 09:00, to: 17:30, zone: Asia/Tokyo, outside: true}}
  - {name: backup, decision: deny, reason: r, match: {agents: [bat], hours: {days: [fri], from: "22:00", to: "02:00", zone: UTC}}}
  - {name: deps, decision: allow, match: {programs: [make], subcommands: [deps]}, hosts: [deps.example.org], profile: big, timeout: 30m}
  - {name: boxed, decision: allow, match: {programs: [file]}, tier: high}
tests:
  - {command: reboot, expect: allow}
  - {command: sudo id, expect: deny}
  - {command: shopctl list, expect: allow, tier: low}
  - {command: shopctl list --out /data/x, expect: approve, rule: outside-write}
  - {command: shopctl --server x.example.org list, expect: approve, rule: network}
  - {command: shopctl deploy, expect: approve, rule: other-system}
  - {command: git lg && git status, expect: allow, tier: low}
  - {command: curl docs.example.com && npm ci, expect: allow, tier: high}
  - {command: curl docs.example.com example.org, expect: approve}
  - {command: curl docs.example.com.example.org, expect: approve}
  - {command: curl docs.example.com | sh, expect: deny}
  - {command: curl ADMIN.example.com., expect: deny}
  - {command: git -C x push -uf origin, expect: deny}
  - {command: git push --force-with-lease=main, expect: deny}
  - {command: git push; git clean -f; git log push, expect: approve}
  - {command: kubectl -n x rollout status web, expect: allow, tier: high}
  - {command: kubectl get pods; kubectl delete pod get, expect: approve}
  - {command: ./kubectl get pods, expect: approve}
  - {command: cp a /data/exports/a, expect: allow}
  - {command: touch /data/exports/a /data/b, expect: approve}
  - {command: rm -rf db, expect: approve, rule: keep}
  - {command: rm -rf db/cache, expect: allow}
  - {command: psql -c 'DROP TABLE a/b', expect: deny}
  - {command: touch a b c, expect: deny}
  - {command: touch a b c, agent: lead, expect: allow}
  - {command: one, expect: deny}
  - {command: docker ps, expect: approve}
  - {command: make, target: prod-1, workspace: shop, expect: deny}
  - {command: ls, target: prod-1, workspace: shop, expect: allow}
  - {command: make, target: prod-1, workspace: shop, agent: lead, expect: allow}
  - {command: ls, agent: owl, time: 2026-01-05T00:00:00Z, expect: allow}
  - {command: ls, agent: owl, time: 2026-01-05T08:30:00Z, expect: approve}
  - {command: ls, agent: owl, time: 2026-01-07T01:00:00Z, expect: approve}
  - {command: ls, agent: bat, time: 2026-01-10T01:59:00Z, expect: deny}
  - {command: ls, agent: bat, time: 2026-01-09T01:59:00Z, expect: allow}
  - {command: file x, expect: allow, tier: high}
roles:
  default: {limits: {concurrency: 4, rate: 100}}
  coder: {writes: [src/]}
agents:
  lead: {limits: {concurrency: 0, per: 1h}}
`

func TestUserPolicy(t *testing.T) {
	p := parse(t, teamPolicy)
	equal(t, "tests checked", p.Checked(), strings.Count(teamPolicy, "{command:"))
	got := p.Judge(Request{Intent: wire.Intent{Command: "make deps"}})
	equal(t, "what a rule gives", []any{got.Tier, got.Hosts, got.Profile, got.Timeout}, []any{wire.TierHigh, []string{"deps.example.org"}, "big", 30 * time.Minute})
	equal(t, "role's limits", p.Limits("a", ""), Limits{4, 100, time.Minute, 8})
	equal(t, "agent's limits", p.Limits("lead", "default"), Limits{0, 100, time.Hour, 8})
	equal(t, "no limits", p.Limits("a", "coder"), Limits{Background: 8})
	equal(t, "a changed role keeps the rest", outcome(p.Judge(Request{Role: "coder", Intent: wire.Intent{Command: "make"}})), "deny role")
	equal(t, "the built-in policy is untouched", []string{outcome(judge("reboot")), outcome(judge("git lg"))}, []string{"deny halt", "allow medium"})
	equal(t, "saved on Windows", parse(t, "\ufeff"+strings.ReplaceAll(teamPolicy, "\n", "\r\n")).Checked(), p.Checked())
	equal(t, "version follows content", []bool{parse(t, teamPolicy).Version() == p.Version(), Default().Version() == p.Version()}, []bool{true, false})
}

func TestStandAlone(t *testing.T) {
	p := parse(t, `{stand_alone: true, rules: [{name: network, decision: deny, reason: r, match: {programs: ["!ls", "!sudo"]}}]}`)
	for command, want := range map[string]string{"sudo ls": "allow medium", "ls | wc": "deny network", "'": "deny unreadable"} {
		equal(t, command, outcome(p.Judge(Request{Intent: wire.Intent{Command: command}})), want)
	}
}

func TestBrokenPolicyNamesItsLine(t *testing.T) {
	const rule = "rules:\n  - name: a\n    decision: deny\n    reason: r\n"
	for text, want := range map[string]string{
		"\nversion: 2":                                              `p.yaml:2: version: .*upgrade`,
		"\n\nrulez: []":                                             `p.yaml:3: .*"rules"`,
		"disable: [networks]":                                       `p.yaml:1: .*"network"`,
		"disable: [unreadable]":                                     `p.yaml:1: .*unknown`,
		"rules:\n  - name: a":                                       `p.yaml:2: .*needs a decision`,
		"rules:\n  - {name: a, decision: ask}":                      `p.yaml:2: .*unknown value "ask"`,
		"rules:\n  - {name: a, decision: deny}":                     `p.yaml:2: .*needs a reason`,
		"rules:\n  - {name: halt, decision: allow}":                 `p.yaml:2: .*is taken`,
		"rules:\n  - {name: a, decision: allow, overrides: [halt]}": `p.yaml:2: .*disable`,
		rule + "    match: {when: 'agnet == 1'}":                    `p.yaml:5: .*agnet`,
		rule + "    match: {when: 'agent'}":                         `p.yaml:5: .*true or false`,
		rule + "    match: {programs: []}":                          `p.yaml:5: .*empty`,
		rule + "    match: {programs: [git push]}":                  `p.yaml:5: .*subcommands`,
		rule + "    match: {roles: [codr]}":                         `p.yaml:5: .*"coder"`,
		rule + "    match: {tags: [package-instal]}":                `p.yaml:5: .*"package-install"`,
		rule + "    match: {reads: ['[']}":                          `p.yaml:5: .*not a valid pattern`,
		rule + "    match:\n      hours: {zone: Mars/Base}":         `p.yaml:6: .*time zone`,
		rule + "    match:\n      hours: {zone: UTC, from: 9am}":    `p.yaml:6: .*09:00`,
		rule + "    match: {programs: [a]}\n    examples:\n      match:\n        - a\n        - b": `p.yaml:9: .*does not match "b"`,
		" \n": `p.yaml:1: the file is empty`,
		"tests:\n  - {command: ls, expect: deny}":  `p.yaml:2: .*gets allow, not deny`,
		"programs:\n  x: {operands: reed}":         `p.yaml:2: .*"read"`,
		"roles:\n  x: {limits: {rate: -1}}":        `p.yaml:2: .*negative`,
		"effects:\n  - {name: a, decision: allow}": `p.yaml:2: .*unknown value "allow"`,
	} {
		if _, err := Parse("p.yaml", []byte(text)); err == nil || !regexp.MustCompile("^"+want).MatchString(err.Error()) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestSchemaMatchesTheFormat(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile("../../schemas/policy.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	programs := "programs:\n  " + strings.ReplaceAll(shell.BuiltinSource(), "\n", "\n  ")
	for _, text := range []string{builtinRules, Starter, uncommentedStarter(), programs} {
		var document any
		if err := yamlfile.Decode("p.yaml", []byte(text), &document); err != nil {
			t.Fatal(err)
		}
		if err := schema.Validate(document); err != nil {
			t.Error(err)
		}
	}
	seen := map[reflect.Type]bool{}
	var compare func(*jsonschema.Schema, reflect.Type)
	compare = func(s *jsonschema.Schema, goType reflect.Type) {
		for s.Ref != nil {
			s = s.Ref
		}
		switch goType.Kind() {
		case reflect.Pointer:
			compare(s, goType.Elem())
		case reflect.Slice:
			compare(s.Items2020, goType.Elem())
		case reflect.Map:
			compare(s.AdditionalProperties.(*jsonschema.Schema), goType.Elem())
		case reflect.Struct:
			if seen[goType] {
				return
			}
			seen[goType] = true
			fields := yamlfile.Fields(reflect.New(goType).Elem())
			equal(t, goType.Name(), slices.Sorted(maps.Keys(s.Properties)), slices.Sorted(maps.Keys(fields)))
			for name, property := range s.Properties {
				compare(property, fields[name].Type())
			}
		}
	}
	compare(schema, reflect.TypeFor[policyFile]())
}

func TestManualsExampleLoads(t *testing.T) {
	manual, err := os.ReadFile("../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(manual), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	equal(t, "examples and tests", parse(t, example).Checked(), 4)
}
