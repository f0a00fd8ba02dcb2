/*
 * One captured interface over time: which workers serve it, and whether it is attached, on its way
 * out, or awaited. For the control thread.
 */
#ifndef RCAP_ENGINE_INPUT_PORT_H
#define RCAP_ENGINE_INPUT_PORT_H

#include "engine/crew.h"
#include "engine/input/live.h"
#include "engine/stats/accounts.h"

/* The name must outlive the session. */
struct interface_config {
	const char *name;
	enum backend backend;
	enum tap tap;
	uint32_t linktype; /* one of the interface's own; 0 for its default */
	size_t buffer_bytes;
	enum direction direction;
	bool promiscuous;
	bool adapter_time;	  /* as in struct live_config */
	bool unfiltered;	  /* as in struct live */
	struct team_request team; /* if requested, it has workers of its own */
};

enum port_state { PORT_AWAITED, PORT_ATTACHED, PORT_LEAVING };

struct port {
	const struct interface_config *config;
	struct live live;
	uint8_t workers[WORKERS_MAX]; /* the crew's number for each of the source's */
	enum port_state state;
	struct attachment attachment;
	unsigned attachments; /* so far */
	uint64_t retry_ns;
	char told[ERROR_TEXT_MAX]; /* the last reason given for waiting */
};

/* Finds the interface and adds its link. One that may be late is taken to be Ethernet. */
int port_init(struct port *port, const struct interface_config *config, struct link_table *links,
	      uint32_t snaplen, bool may_be_late, const struct notifier *notifier,
	      struct error *err);

/* Lets a team serve one group of its flow rules. */
void port_add_team(struct port *port, struct team team, unsigned group);

/* Starts the traffic, and puts the queues in the workers' orders. */
int port_attach(struct port *port, struct crew *crew, struct planner planner, struct error *err);
/* Ends the traffic, if it has not been ended. */
void port_stop(struct port *port);

/* Fails if the interface or one of its queues has. It has then stopped the port. */
int port_check(struct port *port, struct error *err);
/* Stops the port if another tap would now see more, so that port_recover() gives it that one. */
bool port_reconsider_tap(struct port *port);
/* Says why the port has no traffic, unless that is what it said last. */
void port_tell_waiting(struct port *port, const struct error *reason);
/* Takes a port that is not attached one step towards that. */
void port_recover(struct port *port, struct crew *crew, struct planner planner);

struct source_account port_account(const struct port *port);
void port_account_queues(const struct port *port, struct queue_account *queues);

#endif
