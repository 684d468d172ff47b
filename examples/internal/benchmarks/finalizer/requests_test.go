package finalizer_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/benchmarks/bytecount"
)

// requests are a client's for Subnets, but for its watch. Each page of a list is a read.
type requests struct {
	reads, writes int64
	lists, listed int64 // listed is in bytes, after decompression.
}

func (r requests) per(objects int) string {
	return fmt.Sprintf("%.2fr/%.2fw", float64(r.reads)/float64(objects), float64(r.writes)/float64(objects))
}

type counts struct{ reads, writes, lists, listed atomic.Int64 }

// count changes cfg, and returns a function that gives the requests since its last call.
func count(cfg *rest.Config) func() requests {
	c := &counts{}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, c} })
	return func() requests { return requests{c.reads.Swap(0), c.writes.Swap(0), c.lists.Swap(0), c.listed.Swap(0)} }
}

type counter struct {
	next http.RoundTripper
	*counts
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := c.next.RoundTrip(r)
	switch {
	case err != nil || !strings.Contains(r.URL.Path, "/subnets") || r.URL.Query().Has("watch"):
	case r.Method != http.MethodGet:
		c.writes.Add(1)
	case strings.HasSuffix(r.URL.Path, "/subnets"):
		if !r.URL.Query().Has("continue") {
			c.lists.Add(1)
		}
		reply.Body = bytecount.Body(reply.Body, &c.listed)
		fallthrough
	default:
		c.reads.Add(1)
	}
	return reply, err
}
