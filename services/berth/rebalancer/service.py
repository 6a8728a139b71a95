async def run(runtime):
    await runtime.until_stopped()
