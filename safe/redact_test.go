package safe_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/safe"
)

func TestPanicUnderAGuardsContextIsScrubbedAndKeepsItsSite(t *testing.T) {
	ctx := redact.NewContext(context.Background(), strings.NewReplacer("hunter2", "[redacted]").Replace)
	harmless := errors.New("harmless")
	for value, want := range map[any]any{"bad hunter2": "bad [redacted]", errors.New("bad hunter2"): "bad [redacted]", harmless: harmless} {
		fn := func(context.Context) error { panic(value) }
		recovering := func() (err error) {
			defer safe.Recover(ctx, &err)
			err = errors.New("earlier hunter2")
			return fn(ctx)
		}
		for _, err := range []error{safe.Do(ctx, fn), <-safe.Go(ctx, fn), recovering()} {
			var p *safe.PanicError
			if !errors.As(err, &p) || p.Value() != want || strings.Contains(fmt.Sprintf("%+v", p), "hunter2") || !strings.Contains(p.Error(), "redact_test.go") {
				t.Errorf("panic(%q) became %v", value, err)
			}
		}
	}
}
