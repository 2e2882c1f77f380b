package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/ledger"
)

// Harm is what has happened to the record.
type Harm string

// The kinds of harm.
const (
	Edited   Harm = "edited"
	Missing  Harm = "missing"
	Inserted Harm = "inserted"
	// Unproven records may be whole, but no good checkpoint says so.
	Unproven Harm = "unproven"
)

// Problem is harm to one record, or to a run of them.
type Problem struct {
	Harm  Harm   `json:"problem"`
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	// Detail says whose record it is and where the harm lies, as far as that is known.
	Detail string `json:"detail,omitzero"`
}

func (p Problem) String() string {
	text := fmt.Sprintf("%s: record %d", p.Harm, p.First)
	if p.Last > p.First {
		text = fmt.Sprintf("%s: records %d to %d", p.Harm, p.First, p.Last)
	}
	return strings.TrimSuffix(text+": "+p.Detail, ": ")
}

// problems joins neighbours of one kind into a run.
type problems []Problem

func (ps *problems) add(harm Harm, first, last uint64, detail string) {
	if n := len(*ps); n > 0 {
		if p := &(*ps)[n-1]; p.Harm == harm && p.Detail == detail && p.Last+1 == first {
			p.Last = last
			return
		}
	}
	*ps = append(*ps, Problem{harm, first, last, detail})
}

// describe says whose record is on a subject.
func describe(subject string) string {
	if agent, id, isJob := (ledger.Record{Subject: subject}).Job(); isJob {
		return fmt.Sprintf("an event of job %.64s of agent %.64s", id, agent)
	}
	switch subject {
	case ledger.CheckpointSubject:
		return "a checkpoint"
	case ledger.OperationSubject:
		return "an operator's action"
	}
	return fmt.Sprintf("a message on %.100q", subject)
}

// Verdict is the outcome of a verification.
type Verdict struct {
	// Records counts those found whole under a signed checkpoint.
	Records     uint64 `json:"records"`
	Checkpoints uint64 `json:"checkpoints"`
	// Anchor names the chain's head. Kept elsewhere, it lets a later check notice a record cut back.
	Anchor   string    `json:"anchor"`
	Problems []Problem `json:"problems"`
}

// Verifier checks records against their checkpoints. It holds only those not yet sealed.
type Verifier struct {
	keys   []string
	anchor string

	verdict  Verdict
	problems problems
	// sealed is the last seq that has been judged, and head the chain there, if it is known.
	from, sealed uint64
	head         []byte
	headKnown    bool
	pending      map[uint64][]claimant
	untrusted    map[string]bool
}

// claimant is one of the records that claim a seq.
type claimant struct {
	hash    digest
	subject string
	// vouched is set for a checkpoint with a good signature.
	vouched bool
}

// NewVerifier trusts keys, and ignores the records before from. If anchor is set, the chain must pass through it.
func NewVerifier(keys []string, from uint64, anchor string) (*Verifier, error) {
	if len(keys) == 0 {
		return nil, errors.New("no public key is given to trust")
	}
	for _, key := range keys {
		if _, err := parseKey(key); err != nil {
			return nil, err
		}
	}
	var last uint64
	var head []byte
	if _, err := fmt.Sscanf(anchor, "%d:%x", &last, &head); anchor != "" && (err != nil || len(head) != len(digest{})) {
		return nil, fmt.Errorf("%.100q is not an anchor as `sluice audit verify` prints one", anchor)
	}
	from = max(from, 1)
	return &Verifier{
		keys: keys, anchor: anchor, from: from, sealed: from - 1, headKnown: from == 1,
		pending: map[uint64][]claimant{}, untrusted: map[string]bool{},
	}, nil
}

// Note adds problems that were found in other ways.
func (v *Verifier) Note(found ...Problem) {
	for _, p := range found {
		v.problems.add(p.Harm, p.First, p.Last, p.Detail)
	}
}

// Add takes the next record.
func (v *Verifier) Add(r ledger.Record) {
	switch {
	case r.Seq < v.from:
	case r.Seq <= v.sealed:
		v.problems.add(Inserted, r.Seq, r.Seq, describe(r.Subject)+", out of its place")
	default:
		vouched := r.Subject == ledger.CheckpointSubject && v.apply(r)
		v.pending[r.Seq] = append(v.pending[r.Seq], claimant{hashRecord(r), r.Subject, vouched})
	}
}

// apply judges the records that a checkpoint covers, and reports whether it belongs in the chain.
func (v *Verifier) apply(r ledger.Record) bool {
	c, err := parseCheckpoint(r)
	if errors.Is(err, ledger.ErrNewer) {
		v.problems.add(Unproven, r.Seq, r.Seq, "a checkpoint: "+err.Error())
	}
	if err != nil || c.Last <= v.sealed { // the next checkpoint names it, or else Finish does
		return err == nil && c.Last < v.from
	}
	if !slices.Contains(v.keys, c.Key) && !v.untrusted[c.Key] {
		v.untrusted[c.Key] = true
		v.problems.add(Unproven, c.First, c.Last, "sealed, as later ones may be, by the untrusted key "+c.Key+"; if it is yours, give it with --key")
	}
	joined := c.First == v.sealed+1
	v.giveUp(c.First-1, "its checkpoint is missing or damaged")
	if joined && v.headKnown && !bytes.Equal(c.Previous, v.head) || !joined && c.First <= v.sealed && v.verdict.Checkpoints > 0 {
		v.problems.add(Unproven, c.First, c.Last, "its checkpoint belongs to another chain than the one before")
	}
	head, whole := c.Previous, v.sealed < c.First
	for seq := v.sealed + 1; seq <= c.Last; seq++ {
		hash, found := v.judge(seq, c.mark(seq))
		head, whole = extend(head, hash), whole && found
	}
	if whole && !bytes.Equal(head, c.Head) {
		v.problems.add(Edited, c.First, c.Last, "the chain over them differs from its checkpoint")
	}
	if c.anchor() == v.anchor {
		v.anchor = ""
	}
	v.sealed, v.head, v.headKnown = c.Last, c.Head, true
	v.verdict.Checkpoints++
	v.verdict.Anchor = c.anchor()
	return true
}

// judge returns the hash of the claimant to seq that bears the mark, and reports all others.
func (v *Verifier) judge(seq uint64, mark []byte) (hash digest, found bool) {
	claimants := v.pending[seq]
	delete(v.pending, seq)
	genuine := slices.IndexFunc(claimants, func(c claimant) bool { return bytes.HasPrefix(c.hash[:], mark) })
	for i, c := range claimants {
		switch {
		case i == genuine && c.subject == ledger.CheckpointSubject && !c.vouched:
			hash = c.hash
			v.problems.add(Edited, seq, seq, "a checkpoint that was bad before it was sealed")
		case i == genuine:
			hash = c.hash
			v.verdict.Records++
		case i == 0 && genuine < 0:
			v.problems.add(Edited, seq, seq, describe(c.subject))
		default:
			v.problems.add(Inserted, seq, seq, describe(c.subject))
		}
	}
	if len(claimants) == 0 {
		v.problems.add(Missing, seq, seq, "")
	}
	return hash, genuine >= 0
}

// giveUp reports the records up to through, which no checkpoint covers.
func (v *Verifier) giveUp(through uint64, why string) {
	if through <= v.sealed {
		return
	}
	for _, seq := range slices.Sorted(maps.Keys(v.pending)) {
		if seq > through {
			break
		}
		if seq > v.sealed+1 {
			v.problems.add(Missing, v.sealed+1, seq-1, "")
		}
		v.problems.add(Unproven, seq, seq, why)
		delete(v.pending, seq)
		v.sealed = seq
	}
	if through > v.sealed {
		v.problems.add(Missing, v.sealed+1, through, "")
	}
	v.sealed = through
}

// Finish returns the verdict. Sealed is the seq up to which records are known to exist, or 0.
func (v *Verifier) Finish(sealed uint64) Verdict {
	v.giveUp(sealed, "its checkpoint is missing or damaged")
	for _, seq := range slices.Sorted(maps.Keys(v.pending)) {
		for _, c := range v.pending[seq] {
			if !c.vouched {
				v.problems.add(Unproven, seq, seq, "no checkpoint covers it, so it was inserted, or the end is cut off")
			}
		}
	}
	if v.anchor != "" {
		var last uint64
		_, _ = fmt.Sscanf(v.anchor, "%d:", &last) // NewVerifier has checked it
		v.problems.add(Missing, last, last, "the chain does not pass through the anchor, so it was cut back or replaced")
	}
	v.verdict.Problems = v.problems
	return v.verdict
}

// VerifyLines checks a whole export.
func (v *Verifier) VerifyLines(r io.Reader) (Verdict, error) {
	var last uint64
	err := readLines(r, func(line Line, bad error) {
		if bad != nil {
			v.problems.add(Edited, last+1, last+1, fmt.Sprintf("or inserted before it: %.200v", bad))
			return
		}
		v.Add(line.Record())
		last = line.Seq
	})
	if err == nil && last == 0 {
		err = errors.New("the file holds no records; if it is compressed, unpack it first")
	}
	return v.Finish(0), err
}
