package embedded

import (
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// WithoutEvents returns a manager that drops the Events of the controllers set up
// on it. This server has no such kind, and each would be logged as an error.
func WithoutEvents(mgr manager.Manager) manager.Manager { return withoutEvents{mgr} }

type withoutEvents struct{ manager.Manager }

func (withoutEvents) GetEventRecorderFor(string) record.EventRecorder { return &record.FakeRecorder{} }
