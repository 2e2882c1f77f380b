package output

import "slices"

// A ring keeps the last bytes written to it. It takes memory only as they arrive.
type ring struct {
	size   int
	data   []byte
	oldest int
	total  int64 // bytes ever written
}

func (r *ring) write(p []byte) {
	r.total += int64(len(p))
	p = p[max(0, len(p)-r.size):]
	room := min(len(p), r.size-len(r.data))
	r.data = append(r.data, p[:room]...)
	for p = p[room:]; len(p) > 0; {
		n := copy(r.data[r.oldest:], p)
		p, r.oldest = p[n:], (r.oldest+n)%r.size
	}
}

// skip forgets what is kept, and counts n more bytes as written.
func (r *ring) skip(n int64) {
	r.data, r.oldest, r.total = r.data[:0], 0, r.total+n
}

// last returns up to n of the newest bytes, valid until the next write.
func (r *ring) last(n int64) []byte {
	if r.oldest > 0 {
		r.data, r.oldest = slices.Concat(r.data[r.oldest:], r.data[:r.oldest]), 0
	}
	return r.data[max(0, int64(len(r.data))-n):]
}
