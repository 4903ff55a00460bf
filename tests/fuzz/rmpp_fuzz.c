/*
 * An RMPP agent that has a long request on its way and echoes what it is asked. Each step of the
 * input is the method, a byte for the TID, sender and allocator, a pause, and the RMPP header of a
 * datagram for it.
 */
#include "fuzz/fuzz.h"

#include "base/alloc.h"
#include "support/cm_sim.h"

#include <stdlib.h>
#include <string.h>

#define RMPP_LEN (VB_RMPP_HEADER_END - VB_MAD_HEADER_LEN)
#define STEP_LEN (3 + RMPP_LEN)

enum {
	TID_BITS = 3,
	OTHER_SENDER = 4,
	NO_MEMORY = 8,
	ONE_ALLOCATION = 16, /* with NO_MEMORY */
	CANCELS = 32,
};

static struct vb_mad_send send_one;
static uint8_t request[3000];
static unsigned int completions;

static void echo(struct vb_mad_agent *agent, const struct vb_mad_received *mad)
{
	uint8_t *response = malloc(mad->len);

	memcpy(response, mad->data, mad->len);
	response[3] |= VB_MAD_RESPONSE;
	vb_mad_post(agent, mad->from, response, mad->len);
	free(response);
}

static void done(struct vb_mad_send *send, int status, const struct vb_mad_received *response)
{
	(void)send;
	if (completions++ || (status && response) || (response && response->len < VB_SA_HEADER_END))
		abort();
}

static void take_step(const uint8_t *step)
{
	struct vb_mad_addr from = cm_sim_address(&cm_sim.nodes[step[1] & OTHER_SENDER ? 2 : 1]);
	uint8_t mad[VB_MAD_LEN];

	memcpy(mad, request, sizeof(mad));
	mad[3] = step[0];
	mad[VB_MAD_TID_OFFSET + 7] = step[1] & TID_BITS;
	memcpy(mad + VB_MAD_HEADER_LEN, step + 3, RMPP_LEN);
	if (step[1] & CANCELS)
		vb_mad_cancel(&send_one);
	if (step[1] & NO_MEMORY)
		vb_alloc_fail_after(!!(step[1] & ONE_ALLOCATION));
	vb_mad_port_receive(&cm_sim.nodes[0].port, VB_QPN_GSI, &from, mad, sizeof(mad));
	vb_alloc_fail_after(-1);
	cm_sim_run_for(UINT64_C(1) << step[2] % 34);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct vb_mad_port *port = &cm_sim.nodes[0].port;
	struct vb_mad_agent agent = { .filter = { { 0xffff }, 0, VB_QPN_GSI, VB_MAD_CLASS_SA, 2 },
				      .rmpp = true,
				      .receive = echo };

	cm_sim_start(false);
	cm_sim.sim->faults.loss = 1;
	completions = 0;
	send_one = (struct vb_mad_send){ .to = cm_sim_address(&cm_sim.nodes[1]),
					 .data = request,
					 .len = sizeof(request),
					 .timeout_ms = 100,
					 .retries = 2,
					 .done = done };
	vb_mad_header_encode(&(struct vb_mad_header){ 1, VB_MAD_CLASS_SA, 2, VB_MAD_GET }, request);
	vb_rmpp_header_encode(&(struct vb_rmpp_header){ .flags = VB_RMPP_ACTIVE }, request);
	if (vb_mad_register(port, &agent) || vb_mad_send(&agent, &send_one))
		abort();
	for (size_t at = 0; at + STEP_LEN <= size; at += STEP_LEN)
		take_step(data + at);
	if (!cm_sim_settle() || completions != 1 || port->sends.count || port->assemblies.count ||
	    port->assembly_bytes)
		abort();
	vb_mad_unregister(&agent);
	cm_sim_stop();
	return 0;
}
