package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"
)

func TestAnotherGuardsRejectionPausesOnlyThatGuard(t *testing.T) {
	for name, tc := range map[string]struct {
		mark   func(error) error
		paused bool
	}{
		"passed on":       {func(err error) error { return fmt.Errorf("session: %w", err) }, false},
		"marked again":    {Reject, true},
		"sentinel itself": {func(error) error { return ErrRejected }, true},
	} {
		t.Run(name, func(t *testing.T) {
			var b backend
			var src pushSource
			clk := newFakeClock()
			session := closing(t, NewFrom(src.source(), b.login))
			service := closing(t, New(func(ctx context.Context) (*client, error) {
				c, err := session.Get(ctx)
				if err != nil {
					return nil, tc.mark(err)
				}
				return c, nil
			}, clk.option()))
			src.set("wrong")
			if err := getErr(service); !errors.Is(err, ErrRejected) {
				t.Fatalf("got %v", err)
			}
			src.set("right")
			clk.advance(time.Second)
			if err := getErr(service); (err != nil) != tc.paused {
				t.Errorf("after the mend got %v, want paused %v", err, tc.paused)
			}
		})
	}
}

func TestAnotherGuardsMissingCredentialsAreAnOutage(t *testing.T) {
	var b backend
	var token pushSource
	clk := newFakeClock()
	vaultClient := closing(t, NewFrom(token.source(), b.login))
	g := closing(t, NewFrom(FromFunc(func(ctx context.Context) (map[string][]byte, error) {
		_, err := vaultClient.Get(ctx)
		return withPassword("from the vault"), err
	}, time.Minute), b.login, clk.option(), WithTimeout(time.Hour)))
	token.set("token")
	first := mustGet(t, g)

	token.fail(ErrNoCredentials)
	clk.advance(time.Minute)
	eventually(t, "the failure shows", func() bool { return g.Err() != nil })
	if !errors.Is(g.Err(), ErrSourceFailed) || mustGet(t, g) != first {
		t.Errorf("an unreadable vault replaced the value, or reads as %v", g.Err())
	}
}
